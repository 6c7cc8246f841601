"""The commands of docs/tutorial-dashboard.md, as they stand there but for the two ports."""

import contextlib
import csv
import os
import re
import signal
import socket
import subprocess

import httpx
import numpy as np
import pytest
import soundfile
import soxr

from tests.support.microphone import RATE, file_microphone
from tests.support.processes import BIN, free_port, wait_until
from tests.support.reports import embedded
from tests.support.shared import REPOSITORY


def listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.mark.slow
def test_the_tutorial_leads_from_a_microphone_to_a_dashboard(tmp_path):
    broker_port, web_port = free_port(), free_port()
    text = (REPOSITORY / "docs/tutorial-dashboard.md").read_text().replace("1884", str(broker_port))
    devices, broker, hub, rule, node, exports = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    street = soxr.resample(*soundfile.read(REPOSITORY / "examples/street.flac", dtype="float32"), RATE)
    env = os.environ | file_microphone(tmp_path, np.tile(street, 4)) | {"GEOAT_LISTEN": str(web_port)}
    env["PATH"] = f"{BIN}:{env['PATH']}"
    with (tmp_path / ".asoundrc").open("a") as config:
        config.write("pcm.!default filemic\n")

    def run(commands):
        done = subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextlib.contextmanager
    def terminal(command):
        with subprocess.Popen(["sh", "-c", f"exec {command}"], cwd=tmp_path, env=env) as process:
            try:
                yield
            finally:
                process.send_signal(signal.SIGINT)
        assert process.returncode == 0

    def get(path):
        return httpx.get(f"http://127.0.0.1:{web_port}/api/v1{path}", timeout=60, trust_env=False).json()

    def heard():
        return {"Siren", "Bell", "Bird sounds"} <= {each["label"] for each in get("/period")["classes"]}

    assert "default" in run(devices)
    with terminal(broker), terminal(hub):
        wait_until(lambda: listens(web_port) and get("/hub")["collecting"], 120, "the hub")
        assert get("/nodes")["nodes"] == []
        run(rule)
        with terminal(node):
            wait_until(lambda: get("/alerts")["alerts"], 300, "the siren's alert")
            wait_until(heard, 120, "the three sounds")
            [desk] = get("/nodes")["nodes"]
            assert (desk["node"], desk["state"], desk["unit"]) == ("desk", "online", "dBFS")
        run(exports)
        assert re.search(r"ok +broker", run(node.replace(" run ", " doctor ").strip() + " || test $? = 1"))

    report = embedded(tmp_path / "desk.html")
    assert report["names"] == {"desk": "My desk"} and report["views"][0]["figures"]["windows"] >= 3
    with (tmp_path / "desk.csv").open() as file:
        assert any("Siren" in row["tags"] for row in csv.DictReader(file))

"""Peak memory of the live daemon while one copy of the starter replaces another, and any lost window."""

import argparse
import json
import re
import shutil
import tempfile
import time
from datetime import datetime
from pathlib import Path

import numpy as np

from geoat_edge.model.bundle import MANIFEST
from geoat_edge.model.starter.cache import starter_bundle
from tests.support.daemon import Daemon
from tests.support.microphone import VirtualMicrophone
from tests.support.processes import edge, wait_until
from tests.support.shared import REPOSITORY


def memory_mb(process, field):
    return (
        int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6
    )


def renamed_starter(folder, name):
    shutil.copytree(starter_bundle().folder, folder)
    (folder / MANIFEST).write_text(json.dumps(json.loads((folder / MANIFEST).read_text()) | {"name": name}))
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="each is an install and a rollback")
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as name, VirtualMicrophone() as microphone:
        update = renamed_starter(Path(name, "update"), "update")
        flags = ["--device=testmic", "--position=60.17,24.94", f"--map={REPOSITORY / 'examples/town.osm'}"]
        with Daemon(Path(name), *flags, "--backend=cpu", env=microphone.env) as daemon:

            def show(step, model):
                wait_until(
                    lambda: [1 for last in daemon.records[-1:] if last["model"].startswith(model)], 120
                )
                time.sleep(3)  # the old model's pages are given back within a second
                now, peak = (memory_mb(daemon.process, field) for field in ("VmRSS", "VmHWM"))
                capture = sum(memory_mb(child, "VmHWM") for child in daemon.process.children())
                print(f"{step:10}{now:10.0f}{peak:10.0f}{peak + capture:14.0f}", flush=True)

            print(f"{'after':10}{'RSS MB':>10}{'peak MB':>10}{'with capture':>14}")
            show("start", "starter")
            for command, model in [(["install", update], "update"), (["rollback"], "starter")] * rounds:
                edge("model", *command, "--state-dir", daemon.state_dir, check=True)
                show(command[0], model)
            starts = [
                datetime.fromisoformat(record["start"].replace("Z", "+00:00")) for record in daemon.records
            ]
    steps = np.diff([start.timestamp() for start in starts])
    print(f"{len(starts)} windows, which start {steps.min():.2f} to {steps.max():.2f} s apart")


if __name__ == "__main__":
    main()

"""A hub that runs as its users run it, and ways to feed it."""

import json
import os
import signal
import subprocess

import httpx
import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion

from geoat_edge.core.messages import Alert, Tag
from geoat_edge.mqtt.connection import Incoming
from geoat_hub import hub as opened
from geoat_hub.collector.intake import Intake
from geoat_hub.settings import ServeSettings
from tests.support.messages import POSITION, START
from tests.support.processes import BIN, free_port, run_program, wait_until

PASSWORD = "correct horse"
TOPICS = {"Record": "windows", "Event": "events", "Alert": "alerts", "Health": "health"}


class Hub:
    """`geoat-hub serve` on a free port of loopback, from entering to leaving. `run` works outside too."""

    def __init__(self, folder, *flags, env=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.data, self.flags, self.port = folder / "hub-data", list(map(str, flags)), free_port()
        self.url, self.process = f"http://127.0.0.1:{self.port}", None
        self.api = httpx.Client(base_url=f"{self.url}/api/v1", timeout=120, trust_env=False)
        self._log, self._env = folder / "hub.log", env or {}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.api.close()

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        command = [BIN / "geoat-hub", "serve", f"--data={self.data}", f"--listen=127.0.0.1:{self.port}"]
        self._log.touch()
        starts = self.log.count("the hub is at")
        with self._log.open("a") as log:
            self.process = subprocess.Popen([*command, *self.flags], stderr=log, env=os.environ | self._env)

        def is_up():
            assert self.process.poll() is None, self.log
            return self.log.count("the hub is at") > starts

        wait_until(is_up, 120, "the hub to start")

    def stop(self):
        assert self._end(signal.SIGTERM) == 0, self.log

    def kill(self):
        self._end(signal.SIGKILL)

    def run(self, *arguments, check=True, **options):
        result = run_program("geoat-hub", *arguments, f"--data={self.data}", **options)
        assert not check or result.returncode == 0, result.stderr
        return result

    def add_user(self, name, *flags):
        self.run("user", "add", name, *flags, input=PASSWORD + "\n")

    def sign_in(self, name, password=PASSWORD):
        return self.api.post("/session", json={"name": name, "password": password})

    def get(self, path, **query):
        response = self.api.get(path, params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def wait_collecting(self):
        wait_until(lambda: self.get("/hub")["collecting"], 60, "the hub to subscribe")

    def exported(self, what="windows"):
        file = self.data.parent / "exported.jsonl"
        self.run("export", "--what", what, "--output", file, "--overwrite")
        return [json.loads(line) for line in file.read_text().splitlines()]

    def _end(self, how):
        if process := self.process:
            self.process = None
            process.send_signal(how)
            return process.wait()


def open_hub(folder, **settings):
    """A hub in this process, without a broker or a server. Its folder is that of `Hub(folder)`."""
    return opened.Hub(ServeSettings(data=folder / "hub-data", **settings), create=True)


def topic_of(message):
    return f"geoat/{message.node}/{TOPICS[type(message).__name__]}"


def feed(hub, *messages, retained=False):
    """Gives an opened hub messages, or pairs of topic and payload, as its collector would."""
    pairs = [m if isinstance(m, tuple) else (topic_of(m), m.model_dump_json().encode()) for m in messages]
    Intake(hub).take([Incoming(topic, payload, retained) for topic, payload in pairs])


def publish(broker, *messages):
    """The same through a real broker."""
    client = paho.Client(CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", broker.subscriber_port)
    client.loop_start()
    pairs = [m if isinstance(m, tuple) else (topic_of(m), m.model_dump_json()) for m in messages]
    for sent in [client.publish(topic, payload, qos=1) for topic, payload in pairs]:
        sent.wait_for_publish(60)
    client.disconnect()
    client.loop_stop()


def alert(number, state="start", node="pole-17", **changes):
    fields = {
        "id": f"{node}/3f9c2a/{number}/night music/{state}", "node": node, "rule": "night music",
        "state": state, "time": START, "start": START, "duration_s": 10.0, "clock": "ntp",
        "position": POSITION, "tags": [Tag(label="Music", score=0.9)], "unit": "dB SPL", "LAeq": 61.5,
        "LAFmax": 70.2,
    }  # fmt: skip
    return Alert(**fields | changes)


def write_lines(path, messages):
    path.write_text("".join(message.model_dump_json() + "\n" for message in messages))
    return path

"""`geoat-edge run` as systemd would start it, with its notifications and metrics in view."""

import contextlib
import json
import os
import secrets
import socket
import urllib.request

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import BIN, free_port, wait_until


class Daemon:
    def __init__(self, folder, *flags, env=None, wrapper=()):
        self.state_dir = folder / "state"
        self._folder, self._metrics_port, self._notices = folder, free_port(), []
        self._socket_name = f"geoat-test-{secrets.token_hex(8)}"
        self._env = os.environ | (env or {}) | {"NOTIFY_SOCKET": f"@{self._socket_name}"}
        self._command = [
            *wrapper,
            BIN / "geoat-edge",
            "run",
            "--node=pole-17",
            f"--state-dir={self.state_dir}",
        ]
        self._command += [f"--metrics={self._metrics_port}", *map(str, flags)]

    def __enter__(self):
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind(f"\0{self._socket_name}")
        with (self._folder / "stdout").open("w") as stdout, (self._folder / "stderr").open("w") as stderr:
            self.process = psutil.Popen(self._command, env=self._env, stdout=stdout, stderr=stderr)
        wait_until(lambda: "READY=1" in self.notices or self.process.poll() is not None, 120, "the daemon")
        assert self.process.poll() is None, self.log
        return self

    def __exit__(self, *_):
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [*self.process.children(recursive=True), self.process]:
                process.kill()
        self.process.wait()
        self._socket.close()
        print(self.log)

    @property
    def log(self):
        return (self._folder / "stderr").read_text()

    @property
    def records(self):
        return [json.loads(line) for line in (self._folder / "stdout").read_text().split("\n")[:-1]]

    @property
    def notices(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                self._notices.append(self._socket.recv(4096).decode())
        return self._notices

    def metrics(self):
        with urllib.request.urlopen(f"http://127.0.0.1:{self._metrics_port}/metrics", timeout=30) as reply:
            families = text_string_to_metric_families(reply.read().decode())
        return {
            "/".join([sample.name.removeprefix("geoat_"), *sample.labels.values()]): sample.value
            for family in families
            for sample in family.samples
        }

    def terminate(self):
        """Fails unless the daemon stops by itself and cleanly. benchmarks/daemon.py times that."""
        self.process.terminate()
        assert self.process.wait(30) == 0, self.log
        assert "STOPPING=1" in self.notices and "Traceback" not in self.log, self.log

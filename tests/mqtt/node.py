"""A publisher in a process of its own, which can be killed or given a small disk."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

from geoat_edge.core.messages import Delivery
from geoat_edge.mqtt import client, outbox
from geoat_edge.mqtt.settings import PublishSettings
from tests.support.messages import record
from tests.support.publisher import Publisher

OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def send_until_killed(values, first, receipts):
    """Appends the id of each record that `send` has called safe."""
    with Publisher(PublishSettings(**values)) as publisher:
        descriptor = os.open(receipts, os.O_WRONLY | os.O_APPEND)
        for number in itertools.count(first):
            if publisher.send(message := record(number)):
                os.write(descriptor, f"{message.id}\n".encode())


class NodeOnCard:
    """Its state folder is a file system of 2 MB, which only its process sees."""

    def __init__(self, folder, url):
        folder.mkdir()
        self._process = subprocess.Popen(
            [*OWN_MOUNTS, sys.executable, "-m", "tests.mqtt.node", folder, url],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.shell('mount -t tmpfs -o size=2m card "$CARD"')

    def shell(self, command):
        self._ask("shell", command)

    def start(self):
        self._ask("start")

    def stop(self):
        self._ask("stop")

    def send(self, numbers):
        return self._ask("send", *numbers)

    def delivery(self):
        return Delivery(**self._ask("delivery"))

    def close(self):
        self._process.kill()
        self._process.communicate()

    def _ask(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


def _serve(folder, url):
    client.LONGEST_PAUSE_S, outbox.DISK_RETRY_S = 0.4, 0.2
    settings, running = PublishSettings(node="pole-17", state_dir=folder, mqtt=url), contextlib.ExitStack()
    for line in sys.stdin:
        answer = None
        match json.loads(line):
            case ["shell", command]:
                subprocess.run(command, shell=True, check=True, env=os.environ | {"CARD": folder})
            case ["start"]:
                publisher = running.enter_context(Publisher(settings))
            case ["stop"]:
                running.close()
            case ["send", *numbers]:
                answer = publisher.send(*map(record, numbers))
            case ["delivery"]:
                answer = publisher.delivery().model_dump()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])

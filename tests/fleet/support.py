"""Nodes that follow a hub, in the test's own process, and a broker with the documented ACL."""

import contextlib
import json
import random
import re
import threading
import time
from types import SimpleNamespace

from geoat_edge.core.faults import FaultRegister
from geoat_edge.daemon.health import Parts
from geoat_edge.daemon.node import Node
from geoat_edge.fleet.follower import Follower
from geoat_edge.maps.background import BackgroundSurroundings
from geoat_edge.model.bundle import MANIFEST, file_sha256
from geoat_edge.model.installed import InstalledModels
from geoat_edge.model.live import LiveModel
from geoat_edge.settings import RunSettings
from geoat_edge.sinks.broker import BrokerSink
from geoat_edge.sources.source import Window
from tests.support.broker import Mosquitto
from tests.support.node import Collector
from tests.support.processes import wait_until
from tests.support.shared import REPOSITORY
from tests.support.tiny_bundle import LOW_HZ, make_tiny_bundle, tone

SOUND = tone(LOW_HZ, 1)


def documented_broker(folder, *options):
    """With AWS's limit on a message, unless there are options. Its subscriber port has no ACL."""
    broker = Mosquitto(folder, options=options or ["max_packet_size 131072"])
    (acl,) = re.findall(r"```\n(pattern write.*?)```", (REPOSITORY / "docs/fleet.md").read_text(), re.S)
    (folder / "acl").write_text(acl)
    return broker


def make_model(folder, name=None, mute=False, ballast=0, labels=None):
    """`ballast` bytes stand for an encoder, which is the same in every model that has as many."""
    make_tiny_bundle(folder, name or folder.name)
    manifest = json.loads((folder / MANIFEST).read_text())
    manifest["labels"] = labels or manifest["labels"]
    manifest["thresholds"] = dict.fromkeys(manifest["labels"], 1 if mute else 0.5)
    if ballast:
        (folder / "ballast.bin").write_bytes(random.Random(0).randbytes(ballast))
        manifest["files"]["ballast.bin"] = file_sha256(folder / "ballast.bin")
    (folder / MANIFEST).write_text(json.dumps(manifest))
    return folder


class QuickNode:
    """The daemon's real parts, but for a source that gives five windows of a low tone a second."""

    def __init__(self, folder, name, broker, key, own_model=None, **settings):
        given = {"node": name, "mqtt": broker.url, "mqtt_user": name, "fleet_key": key, "state_dir": folder}
        self.settings = RunSettings(**given | {"position": "45,-30", "backend": "cpu"} | settings)
        if own_model:
            InstalledModels(self.settings).install(own_model)

    def __enter__(self):
        self._stack, self._stop = contextlib.ExitStack(), threading.Event()
        settings, faults, enter = self.settings, FaultRegister(), self._stack.enter_context
        surroundings = enter(BackgroundSurroundings(settings, faults))
        model, broker = enter(LiveModel(settings, faults)), enter(BrokerSink(settings, faults))
        follower = enter(Follower(settings, faults, broker.client, surroundings))
        source = SimpleNamespace(
            gaps=0, dropped_windows=0, input=None, calibration=None, is_waiting_for_device=False, review=id,
            next_window=lambda _: time.sleep(0.2) or Window(SOUND, 16000, time.monotonic() - 1),
        )  # fmt: skip
        self.sink, self.faults = Collector(), faults
        parts = Parts(source, None, surroundings, model, broker, faults, follower)
        self._node = Node(settings, parts, [broker, self.sink])
        self._thread = threading.Thread(target=self._run)
        self._thread.start()
        wait_until(lambda: broker.connected and self.sink.records)
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self._stack.close()

    def _run(self):
        while not self._stop.is_set():
            self._node.step()

    @property
    def health(self):
        return self._node.vitals.health()

    @property
    def orders(self):
        return self.health.orders

    def fault(self, code):
        return next((fault.text for fault in self.faults.active() if fault.code == code), None)

    def next_record(self):
        """One that was begun after this call."""
        count = len(self.sink.records)
        wait_until(lambda: len(self.sink.records) > count + 1)
        return self.sink.records[count + 1]

    def tags(self):
        return [tag.label for tag in self.next_record().tags]

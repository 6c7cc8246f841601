"""What orders cost a fleet: a threshold, an adapted starter, a model that tags nothing, and going back.

The hub, the broker and one node are real. The other nodes run the real connection and order code, but
make up their records, and do not load their models.
"""

import argparse
import contextlib
import json
import logging
import os
import shutil
import socket
import statistics
import tempfile
import threading
import time
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import soundfile

from benchmarks.export_swap import adapted_starter, memory_mb
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.messages import WINDOW_S, Tag
from geoat_edge.fleet.follower import Follower
from geoat_edge.model import bundle, copies, installed
from geoat_edge.model.bundle import MANIFEST, Bundle, open_bundle, read_manifest
from geoat_edge.model.starter.cache import starter_bundle
from geoat_edge.mqtt.client import Client
from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.settings import RunSettings
from tests.fleet.support import documented_broker
from tests.hub.support import Hub
from tests.support.daemon import Daemon
from tests.support.messages import health, record
from tests.support.microphone import VirtualMicrophone
from tests.support.processes import wait_until
from tests.support.shared import REPOSITORY

LINK_BYTES_PER_S = 32_000  # the whole daemon's


class SimulatedNode:
    def __init__(self, settings, starter, stack):
        self.settings, self._starter, self._models = settings, starter, installed.InstalledModels(settings)
        self._client = stack.enter_context(
            Client(settings, settings.node, FaultRegister(), status_topic=settings.topic("status"))
        )
        no_map = SimpleNamespace(use_map=id)
        self._follower = Follower(settings, FaultRegister(), self._client, no_map)
        self._follower.start(lambda changes, _: settings.changed(changes), self._running)
        self._started, self._said, self._windows = time.time(), None, 0
        self._phase_s = WINDOW_S * (hash(settings.node) % 100) / 100

    def tick(self):
        node, now, orders = self.settings.node, datetime.now(timezone.utc), self._follower.status()
        uptime_s = time.time() - self._started
        if (said := (orders, self._client.connected, uptime_s // 60)) != self._said:
            self._said, model = said, self._running().id
            self._post("health", health(node, time=now, uptime_s=uptime_s, model=model, orders=orders), True)
        if uptime_s > self._phase_s + WINDOW_S * self._windows:
            self._windows, model = self._windows + 1, self._running()
            tags = [Tag(label="Siren", score=0.9)] * (model.manifest.thresholds["Siren"] < 1)
            self._post("windows", record(self._windows, node, start=now, model=model.id, tags=tags))

    def _running(self):
        present = self._models.history()[-1]
        return Bundle(present, read_manifest(present), {}) if isinstance(present, Path) else self._starter

    def _post(self, topic, message, retain=False):
        self._client.post(Outgoing(self.settings.topic(topic), message.model_dump_json().encode(), retain))


def lighten():
    """The simulated nodes load no model, and hash a file that they share once."""
    installed.load_cpu_backend, installed.Tagger = id, lambda *_: SimpleNamespace(warm_up=int)
    sha256, known = bundle.file_sha256, {}

    def once(path):
        status = path.stat()
        if (key := (status.st_ino, status.st_mtime_ns, status.st_size)) not in known:
            known[key] = sha256(path)
        return known[key]

    bundle.file_sha256 = copies.file_sha256 = once


class Wire:
    """Counts the MQTT packets of orders, requests and pieces, and keeps the whole daemon's records."""

    def __init__(self, broker):
        self.bytes, self.starts, self.models = Counter(), [], {}
        self.in_force = {}
        self.delays, self._last_piece = {False: [], True: []}, 0
        broker.subscribe("geoat/#").client.on_message = self._take

    def _take(self, _client, _data, message):
        _, node, kind = message.topic.split("/", 2)
        if kind in ("orders", "requests", "pieces"):
            self.bytes[node] += Outgoing(message.topic, message.payload).packet_size
            if (node, kind) == ("whole", "pieces"):
                self._last_piece = time.time()
        elif kind == "health":
            serial = json.loads(message.payload)["orders"]["in_force"]
            if serial != self.in_force.get(node, [0])[0]:
                self.in_force[node] = serial, time.time()
        elif kind == "windows":
            sent = json.loads(message.payload)
            self.models.setdefault(sent["model"].partition("-")[0], set()).add(node)
            if node == "whole":
                self.starts.append(datetime.fromisoformat(sent["start"].replace("Z", "+00:00")).timestamp())
                is_fetching = time.time() - self._last_piece < 3
                self.delays[is_fetching].append(time.time() - self.starts[-1] - WINDOW_S)


@contextlib.contextmanager
def slow_link(port):
    """The port of a relay to this one, which carries LINK_BYTES_PER_S each way."""

    def carry(source, sink):
        with contextlib.suppress(OSError), sink:
            while data := source.recv(1400):
                time.sleep(len(data) / LINK_BYTES_PER_S)
                sink.sendall(data)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=carry, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]


def muted(model, folder):
    shutil.copytree(model, folder)
    manifest = json.loads((folder / MANIFEST).read_text())
    manifest |= {"name": "mute", "thresholds": dict.fromkeys(manifest["labels"], 1)}
    (folder / MANIFEST).write_text(json.dumps(manifest))
    return folder


def step(what, hub, wire, *command):
    """Runs a command, and waits until the hub says that every node has caught up."""

    def cpu_s():
        return sum(psutil.Process(hub.process.pid).cpu_times()[:2])

    wire.bytes.clear()
    began, cpu_before = time.monotonic(), cpu_s()
    hub.run(*command)

    def outcome():
        time.sleep(0.5 if command[0] != "rollout" else 3)
        state = hub.get("/orders")
        is_over = all(entry["state"] != "staged" for entry in state["log"])
        return is_over and all(row["state"] == "caught up" for row in state["nodes"]) and state["log"][0]

    entry = wait_until(outcome, 1200, what)
    sizes = wire.bytes.values()
    print(
        f"{what:20}{time.monotonic() - began:7.1f}{cpu_s() - cpu_before:11.1f}{len(sizes):7}"
        f"{statistics.median(sizes) / 1e3:11.1f}{max(sizes) / 1e3:9.1f}   {entry['text']}",
        flush=True,
    )
    return max(sizes)


def start_fleet(folder, count, broker, stack):
    starter = starter_bundle()
    lighten()
    os.nice(10)  # or their threads starve the programs that are measured
    shared = {"mqtt": broker.url, "fleet_key": folder / "fleet.key", "backend": "cpu"}
    nodes = [
        SimulatedNode(
            RunSettings(node=name, mqtt_user=name, state_dir=folder / name, **shared), starter, stack
        )
        for name in (f"pole-{number}" for number in range(1, count))
    ]
    stop = threading.Event()

    def tick():
        while not stop.wait(0.5):
            for node in nodes:
                node.tick()

    threading.Thread(target=tick, daemon=True).start()
    stack.callback(stop.set)


def start_daemon(folder, broker, stack):
    microphone, port = stack.enter_context(VirtualMicrophone()), stack.enter_context(slow_link(broker.port))
    street, rate = soundfile.read(REPOSITORY / "examples/street.flac", frames=160_000)
    soundfile.write(folder / "street.wav", np.tile(street, 120), rate)
    microphone.play(folder / "street.wav")
    flags = [
        "--node=whole",
        "--mqtt-user=whole",
        f"--mqtt=127.0.0.1:{port}",
        f"--fleet-key={folder / 'fleet.key'}",
    ]
    flags += ["--device=testmic", "--position=45,-30", f"--map={REPOSITORY / 'examples/town.osm'}"]
    return stack.enter_context(Daemon(folder, *flags, "--backend=cpu", "--overpass=off", env=microphone.env))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--model", type=Path, help="an adapted starter; default: one with three more classes")
    parser.add_argument("--threshold-only", action="store_true", help="end after the first step")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model, starter = given.model or adapted_starter(folder / "update"), starter_bundle().folder
        # So that nodes have the starter and nothing else, on a disk where they can link to it.
        shutil.copytree(starter, folder / "cache/geoat" / starter.name)
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        broker = stack.enter_context(documented_broker(folder / "broker"))
        hub, wire = stack.enter_context(Hub(folder, "--mqtt", broker.url, "--mqtt-user=hub")), Wire(broker)
        (folder / "fleet.key").write_text(hub.run("key").stdout)
        daemon = start_daemon(folder, broker, stack)
        start_fleet(folder, given.nodes, broker, stack)
        wait_until(lambda: len(wire.starts) > 1 and len(wire.bytes) == given.nodes, 300)
        before = memory_mb(daemon.process, "VmRSS")

        print(f"{'':20}{'s':>7}{'hub CPU s':>11}{'nodes':>7}{'median kB':>11}{'most kB':>9}")
        step("a threshold", hub, wire, "set", "*", "--threshold=Bell=0.6")
        ordered = datetime.fromisoformat(hub.get("/orders")["log"][0]["time"].replace("Z", "+00:00"))
        waits = [when - ordered.timestamp() for _, when in wire.in_force.values()]
        print(f"  in force {statistics.median(waits):.1f} s (at most {max(waits):.1f}) after it was logged")
        if given.threshold_only:
            return
        most = step("the adapted starter", hub, wire, "rollout", "*", "--model", model, "--watch=0.3")
        step(
            "a mute model", hub, wire, "rollout", "*", "--model", muted(model, folder / "mute"), "--watch=0.3"
        )
        step("rolling back", hub, wire, "rollback", "--all")

        manifest = open_bundle(model).manifest
        for what, names in {
            "whole": open_bundle(model).files,
            "for a CPU": manifest.files_for_a_cpu(),
        }.items():
            size = sum((model / name).stat().st_size for name in [*names, MANIFEST])
            print(f"copying the bundle, {what}: {size / 1e6:.1f} MB, {size / most:.0f} times as much")
        print(f"nodes that sent a record of the mute model: {len(wire.models['mute'])}")
        peak = memory_mb(daemon.process, "VmHWM")
        capture = sum(memory_mb(child, "VmHWM") for child in daemon.process.children())
        print(f"the daemon: {before:.0f} MB before, peak {peak:.0f} MB, {peak + capture:.0f} MB with capture")
        steps = np.diff(sorted(set(wire.starts)))
        print(f"its {len(steps) + 1} windows start {steps.min():.2f} to {steps.max():.2f} s apart")
        for is_fetching, delays in wire.delays.items():
            if delays:
                when = "during a transfer" if is_fetching else "otherwise"
                median, longest = statistics.median(delays), max(delays)
                print(f"{len(delays)} arrive {median:.2f} s (at most {longest:.2f}) after their end {when}")


if __name__ == "__main__":
    main()

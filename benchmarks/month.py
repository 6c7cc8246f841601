"""Memory, threads and file handles of a node on a moving bus, through a simulated month.

The daemon's own loop runs as fast as it can, with a tiny model, the real outbox and tile cache, mosquitto
and a loopback Overpass server. The microphone, the GPS and the date are simulated. The broker is down every
third day.
"""

import argparse
import json
import math
import multiprocessing
import os
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil

from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.heap import keep_freed_memory
from geoat_edge.core.messages import WINDOW_S, Position
from geoat_edge.daemon.health import Parts
from geoat_edge.daemon.node import Node
from geoat_edge.maps.background import BackgroundSurroundings
from geoat_edge.model.live import LiveModel
from geoat_edge.settings import RunSettings
from geoat_edge.sinks.broker import BrokerSink
from geoat_edge.sources.source import Window
from tests.support.broker import Mosquitto
from tests.support.overpass import Overpass
from tests.support.processes import wait_until
from tests.support.tiny_bundle import HIGH_HZ, LOW_HZ, make_tiny_bundle, tone

WINDOWS_A_DAY = 86400 // WINDOW_S
RATE = 8000


class Bus:
    """Stands in for the GPS and the microphone. Its route never repeats, and crosses 30 by 30 km."""

    input, calibration, gaps, dropped_windows, is_waiting_for_device = None, None, 0, 0, False

    def __init__(self):
        self.seconds = 0
        self._sounds = [tone(hz, WINDOW_S, RATE) for hz in (LOW_HZ, HIGH_HZ)]

    def next_window(self, timeout_s):
        self.seconds += WINDOW_S
        samples = self._sounds[self.seconds // 70 % 2]
        return Window(samples, RATE, time.monotonic() - WINDOW_S)

    def review(self, record):
        pass

    def position(self, instant):
        lat, lon = 45 + 0.135 * math.sin(self.seconds / 2003), -30 + 0.19 * math.sin(self.seconds / 3217)
        return Position(lat=lat, lon=lon, source="gps", age_s=0)

    def gps(self):
        return SimpleNamespace(position=self.position, utc_offset=lambda: None, fix_age_s=float, faults=list)


def drive(values, days, pipe):
    keep_freed_memory()
    settings, bus, real_time = RunSettings(**values), Bus(), time.time
    faults = FaultRegister()
    with (
        mock.patch("time.time", lambda: real_time() + bus.seconds),
        BackgroundSurroundings(settings, faults) as surroundings,
        LiveModel(settings, faults) as model,
        BrokerSink(settings, faults) as publisher,
    ):
        node, process = (
            Node(settings, Parts(bus, bus.gps(), surroundings, model, publisher, faults), [publisher]),
            psutil.Process(),
        )
        for _ in range(days):
            for window in range(WINDOWS_A_DAY):
                node.step()
                if window % 60 == 0:
                    publisher.take_health(node.vitals.health())
            health = node.vitals.health()
            stored = sum(path.stat().st_size for path in settings.state_dir.rglob("*"))
            row = process.memory_info().rss / 1e6, process.num_threads(), process.num_fds(), stored / 1e6
            pipe.send((*row, health.delivery.queued, health.map_coverage))
            pipe.recv()
        publisher.drain(60)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=30)
    days = parser.parse_args().days
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the bus's process, as geoat-edge sets it
    with (
        tempfile.TemporaryDirectory() as name,
        Mosquitto(Path(name, "broker")) as broker,
        Overpass(anywhere={"railway": "tram"}) as overpass,
    ):
        subscriber = broker.subscribe("geoat/+/windows")
        model = make_tiny_bundle(Path(name, "model")).folder
        values = {
            "model": model,
            "state_dir": Path(name, "state"),
            "overpass": overpass.url,
            "map_cache_days": 7,
        }
        ours, theirs = multiprocessing.Pipe()
        bus = multiprocessing.get_context("spawn").Process(
            target=drive, args=(values | broker.settings, days, theirs)
        )
        bus.start()
        theirs.close()
        print("day  RSS MB  threads  handles  state MB  queued  map coverage")
        for day in range(1, days + 1):
            print("{:3}{:8.1f}{:9}{:9}{:10.1f}{:8}{:14.2f}".format(day, *ours.recv()), flush=True)
            if not broker.process:
                broker.start()
            elif day % 3 == 1 and day < days:
                broker.stop()
            ours.send("go on")
        bus.join()
        wait_until(lambda: len(subscriber.messages) >= days * WINDOWS_A_DAY, 120)
        time.sleep(2)
        ids = {json.loads(message.payload)["id"] for message in subscriber.messages}
    print(
        f"{len(ids)} of {days * WINDOWS_A_DAY} records arrived; {len(overpass.requests)} tiles were fetched"
    )


if __name__ == "__main__":
    main()

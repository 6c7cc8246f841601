"""CPU and memory of the live daemon with the starter, PortAudio, gpsd, a TLS broker and a city's map."""

import argparse
import math
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
import soxr

from tests.support.broker import Mosquitto
from tests.support.daemon import Daemon
from tests.support.gpsd import Gpsd
from tests.support.microphone import RATE, VirtualMicrophone
from tests.support.shared import shared

WARM_UP_WINDOWS = 3


def cpu_s(processes):
    return np.array([sum(process.cpu_times()[:2]) for process in processes])


def watch(daemon, gpsd, seconds):
    processes = [daemon.process, *daemon.process.children()]
    began, used, memory = time.monotonic(), cpu_s(processes), []
    while (elapsed := time.monotonic() - began) < seconds:
        gpsd.emit(60.1699 + 0.003 * math.sin(elapsed / 40), 24.9430 + 0.006 * math.cos(elapsed / 40))
        memory.append([(info.rss, info.pss) for info in (p.memory_full_info() for p in processes)])
        time.sleep(0.25)
    return 100 * (cpu_s(processes) - used) / elapsed, np.max(memory, axis=0) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=180)
    options, flags = parser.parse_known_args()
    with (
        tempfile.TemporaryDirectory() as name,
        Mosquitto(Path(name, "broker"), tls=True, password=True) as broker,
        Gpsd(interval_s=1) as gpsd,
        VirtualMicrophone() as microphone,
    ):
        city = soxr.resample(*soundfile.read(shared("recordings/city.opus"), always_2d=True), RATE)[:, 0]
        soundfile.write(Path(name, "city.wav"), np.resize(city, (options.seconds + 120) * RATE), RATE)
        subscriber = broker.subscribe()
        gpsd.emit(60.1699, 24.9490)
        microphone.play(Path(name, "city.wav"))
        flags += (
            "--device=testmic",
            f"--gpsd={gpsd.address}",
            f"--map={shared('fixtures/osm/helsinki.osm.pbf')}",
        )
        with Daemon(Path(name), *flags, *broker.flags, env=microphone.env) as daemon:
            subscriber.wait_for(WARM_UP_WINDOWS)
            percent, memory = watch(daemon, gpsd, options.seconds)
            latency_ms = 1000 * daemon.metrics()["latency_seconds"]
            asked = time.monotonic()
            daemon.terminate()
            stop_s = time.monotonic() - asked
    assert {record["context"] for record in subscriber.json()} == {"fresh"}
    print(f"{'':10}{'% of a core':>12}{'peak RSS MB':>13}{'peak PSS MB':>13}")
    rows = np.column_stack([percent, memory])
    for part, (share, rss, pss) in zip(["daemon", "capture", "both"], [*rows, rows.sum(axis=0)], strict=True):
        print(f"{part:10}{share:12.2f}{rss:13.0f}{pss:13.0f}")
    print(f"window's end to record: {latency_ms:.0f} ms; SIGTERM to exit: {stop_s:.2f} s")


if __name__ == "__main__":
    main()

"""CPU and memory of the live daemon with PortAudio, gpsd, a TLS broker and a city's map."""

import argparse
import math
import re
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
from tests.support.tiny_bundle import make_tiny_bundle

WARM_UP_WINDOWS = 3


def cpu_s(processes):
    return np.array([sum(process.cpu_times()[:2]) for process in processes])


def kilobytes(process, file, name):
    return int(re.search(rf"^{name}:\s+(\d+)", Path(f"/proc/{process.pid}/{file}").read_text(), re.M)[1])


def watch(daemon, gpsd, seconds):
    """For each process: percent of a core, and its peaks in MB. The kernel keeps that of RSS exactly."""
    processes = [daemon.process, *daemon.process.children()]
    starting = [kilobytes(process, "status", "VmHWM") for process in processes]
    for process in processes:
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    began, used, samples = time.monotonic(), cpu_s(processes), []
    while (elapsed := time.monotonic() - began) < seconds:
        gpsd.emit(60.1699 + 0.003 * math.sin(elapsed / 40), 24.9430 + 0.006 * math.cos(elapsed / 40))
        samples.append(
            [[kilobytes(p, "smaps_rollup", name) for name in ("Pss", "Anonymous")] for p in processes]
        )
        assert "READY=1" in daemon.notices  # reading them makes room for more
        time.sleep(0.25)
    running = [kilobytes(process, "status", "VmHWM") for process in processes]
    peaks = np.column_stack([running, np.max(samples, axis=0), starting])
    return 100 * (cpu_s(processes) - used) / elapsed, peaks * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=180)
    parser.add_argument("--model", default="starter", help="as for `run`, or `tiny` for the node alone")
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
        model = make_tiny_bundle(Path(name, "tiny")).folder if options.model == "tiny" else options.model
        flags += (
            f"--model={model}",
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
    print(f"{'':10}{'% of a core':>12}{'peak MB: RSS':>14}{'PSS':>6}{'anonymous':>11}{'RSS at start':>14}")
    rows = np.column_stack([percent, memory])
    for part, row in zip(["daemon", "capture", "both"], [*rows, rows.sum(axis=0)], strict=True):
        print("{:10}{:12.2f}{:14.0f}{:6.0f}{:11.0f}{:14.0f}".format(part, *row))
    print(f"window's end to record: {latency_ms:.0f} ms; SIGTERM to exit: {stop_s:.2f} s")


if __name__ == "__main__":
    main()

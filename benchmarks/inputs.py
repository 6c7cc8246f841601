"""The whole node's memory and CPU on a microphone and on an RTSP camera, and its recovery from a reboot."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from tests.support.broker import Mosquitto
from tests.support.camera import SOUNDS, Camera
from tests.support.daemon import Daemon
from tests.support.microphone import RATE, VirtualMicrophone
from tests.support.processes import wait_until
from tests.support.shared import REPOSITORY

NODE = ["--position=45,-30", f"--map={REPOSITORY / 'examples/town.osm'}"]


def watch(name, daemon, seconds):
    wait_until(lambda: daemon.metrics().get("windows_total"), 120)
    processes = [daemon.process, *daemon.process.children()]

    def cpu_s():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    began, used, memory = time.monotonic(), cpu_s(), []
    while (elapsed := time.monotonic() - began) < seconds:
        memory.append([process.memory_info().rss / 1e6 for process in processes])
        time.sleep(0.25)
    own, *children = np.max(memory, axis=0)
    print(
        f"{name}: {own + sum(children):.0f} MB (daemon {own:.0f}, children {sum(children):.0f}), "
        f"{100 * (cpu_s() - used) / elapsed:.1f}% of a core, {daemon.metrics()['audio_gaps_total']:.0f} gaps",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    seconds = parser.parse_args().seconds
    with (
        tempfile.TemporaryDirectory() as name,
        Mosquitto(Path(name, "broker"), tls=True, password=True) as broker,
    ):
        folder, flags = Path(name), [*NODE, *broker.flags]
        noise = np.random.default_rng(0).normal(0, 0.03, ((seconds + 60) * RATE, 2))
        soundfile.write(folder / "noise.wav", noise, RATE)
        with (
            VirtualMicrophone(channels=2) as microphone,
            Daemon(folder, "--device=testmic", *flags, env=microphone.env) as daemon,
        ):
            microphone.play(folder / "noise.wav")
            watch("microphone", daemon, seconds)
        camera = Camera(SOUNDS["opus"])
        with Daemon(folder, f"--device={camera.url}", *flags) as daemon:
            with camera:
                watch("RTSP", daemon, seconds)
            time.sleep(15)  # long enough for the pause between tries to reach its longest
            with camera:
                back = time.monotonic()
                wait_until(lambda: daemon.log.count("listening to") > 1, 60)
                print(f"listening again {time.monotonic() - back:.1f} s after the camera's return")


if __name__ == "__main__":
    main()

"""`geoat-edge replay` with the starter: start-up, short and long jobs, formats, and memory.

`around` has a model that costs almost nothing instead, and so shows what every model pays.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import tempfile
import time
from collections import deque
from pathlib import Path

import av
import numpy as np
import soundfile
import soxr

from geoat_edge.audio.sound_files import describe, read_windows
from tests.support.media import write_media
from tests.support.processes import BIN, edge, json_lines
from tests.support.shared import shared
from tests.support.tiny_bundle import make_tiny_bundle

RATE = 48000


def measure(*arguments, until_first_line=False):
    """Wall seconds, CPU seconds and peak MB of one command."""
    began = time.perf_counter()
    with tempfile.NamedTemporaryFile("r") as usage:
        command = [
            "/usr/bin/time",
            "-o",
            usage.name,
            "-f",
            "%U %S %M",
            BIN / "geoat-edge",
            *map(str, arguments),
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            process.stdout.readline()
            first = time.perf_counter()
            process.stdout.read()
        assert process.returncode == 0, command
        user, system, peak_kb = map(float, usage.read().split())
    return (first if until_first_line else time.perf_counter()) - began, user + system, peak_kb * 1.024 / 1e3


def write_long(path, sound, minutes):
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for _ in range(minutes):
            file.write(np.resize(sound, 60 * RATE))
    return path


def write_short(folder, sound, count):
    folder.mkdir()
    for number in range(count):
        soundfile.write(folder / f"{number:05}.wav", np.roll(sound, number * 999)[: 3 * RATE], RATE)
    return folder


def write_ultrasonic(path, minutes):
    """A minute of noise and then a hole in the file, which reads as silence and takes no disk."""
    noise = np.random.default_rng(0).normal(0, 0.05, 60 * 192_000)
    with soundfile.SoundFile(path, "w", 192_000, 1, "PCM_16", format="RF64") as file:
        file.write(noise)
        file.truncate(minutes * len(noise))
    return path


def time_start(folder, sound):
    clip = write_short(folder / "clip", sound, 1)
    place = "--position=60.1699,24.9384", f"--map={shared('fixtures/osm/helsinki.osm.pbf')}"
    measure("replay", clip, *place)  # builds the starter and the map's pack, once
    for name, arguments in {
        "--help": ["--help"],
        "first record": ["replay", clip],
        "first record, with a map": ["replay", clip, *place],
    }.items():
        times = [measure(*arguments, until_first_line=True)[0] for _ in range(7)]
        print(f"{name:28}{statistics.median(times):6.2f} s")


def time_archives(folder, sound):
    print("\n| Input | `--jobs 1`: wall s | CPU ms a window | Peak MB | Default: wall s | CPU ms | Gain |")
    inputs = [
        (f"{count} files of 3 s", count, write_short(folder / f"{count}", sound, count)) for count in (5, 150)
    ]
    inputs += [(f"One file of {m} min", m * 6, write_long(folder / f"{m}.wav", sound, m)) for m in (1, 8, 30)]
    for name, windows, path in inputs:
        alone, cpu, peak = measure("replay", path, "--jobs=1")
        wall, all_cpu, _ = measure("replay", path)
        print(
            f"| {name} | {alone:.1f} | {1000 * cpu / windows:.0f} | {peak:.0f} "
            f"| {wall:.1f} | {1000 * all_cpu / windows:.0f} | {alone / wall:.1f} |",
            flush=True,
        )


def time_formats(folder, sound, windows=30):
    print("\n| Stereo at 48 kHz | CPU ms a window: measuring | Reading | A bare decoding loop |")
    channel = np.resize(sound, windows * 10 * RATE)
    for ending in ("wav", "flac", "opus", "mp3", "m4a", "webm"):
        path, codec = folder / f"stereo.{ending}", "pcm_s16le" if ending == "wav" else None
        write_media(path, np.stack([channel, channel[::-1]], 1), RATE, codec=codec)
        times = [time.process_time()]
        recording = describe(path)
        times.append(time.process_time())
        deque(read_windows(recording), 0)
        times.append(time.process_time())
        with av.open(path) as container:
            deque((frame.to_ndarray() for frame in container.decode(audio=0)), 0)
        times.append(time.process_time())
        print(f"| {ending} |", *(f"{1000 * each / windows:.1f} |" for each in np.diff(times)), flush=True)


def tiny_model(folder, rate):
    """It listens at the recording's own rate, so that nothing is resampled."""
    manifest = make_tiny_bundle(folder).folder / "bundle.json"
    stated = json.loads(manifest.read_text())
    stated["front_end"] |= {"sample_rate": rate, "hop": rate // 10}
    manifest.write_text(json.dumps(stated | {"bandwidth_hz": rate / 2}))
    return folder


def replay_cpu_s(path, model):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    json_lines(edge("replay", path, "--jobs=1", f"--model={model}"))
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def time_around_model(folder, sound, windows=360, rounds=3):
    print("\n| 16-bit WAV | CPU ms a window |")
    for rate, channels, files in [(16000, 1, 1), (48000, 1, 1), (48000, 2, 1), (16000, 1, windows)]:
        with tempfile.TemporaryDirectory(dir=folder) as name:
            model, one, many = (
                tiny_model(Path(name, "model"), rate),
                Path(name, "one.wav"),
                Path(name, "many"),
            )
            channel = (soxr.resample(sound, RATE, rate) * 32767).clip(-32767, 32767).astype(np.int16)
            frames = np.resize(
                np.stack([channel, channel[::-1]][:channels], 1), (windows * 10 * rate, channels)
            )
            soundfile.write(one, frames[: 10 * rate], rate)
            many.mkdir()
            for number, part in enumerate(np.split(frames, files)):
                soundfile.write(many / f"{number}.wav", part, rate)
            times = np.median([[replay_cpu_s(path, model) for path in (many, one)] for _ in range(rounds)], 0)
        what = f"{rate // 1000} kHz, {'stereo' if channels > 1 else 'mono'}, {files} file{'s' * (files > 1)}"
        print(f"| {what} | {1000 * (times[0] - times[1]) / (windows - 1):.1f} |", flush=True)


def measure_memory(folder, sound):
    for minutes in (1, 120):
        peak = measure("replay", write_ultrasonic(folder / f"bats-{minutes}.wav", minutes), "--jobs=1")[2]
        print(f"{minutes:3} min at 192 kHz: peak {peak:.0f} MB", flush=True)


def main():
    parts = {
        "start": time_start,
        "archives": time_archives,
        "formats": time_formats,
        "around": time_around_model,
        "memory": measure_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    sound = soundfile.read(shared("recordings/city.opus"), always_2d=True)[0][:, 0]
    with tempfile.TemporaryDirectory() as name:
        os.environ["GEOAT_STATE_DIR"] = name
        for part in [parts[only]] if only else parts.values():
            part(Path(name), sound)


if __name__ == "__main__":
    main()

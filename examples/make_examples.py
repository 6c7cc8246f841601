"""Writes the example sound, map and track: `python examples/make_examples.py`.

All three are made up. The town lies in the open Atlantic, so that nobody takes it for a real place.
"""

from datetime import datetime, timedelta, timezone
from pathlib import Path

import gpxpy.gpx
import numpy as np
import osmium
import soundfile
from osmium.osm.mutable import Node, Way

FOLDER = Path(__file__).parent
RATE = 16_000
START = datetime(2027, 1, 2, 8, 15, 30, tzinfo=timezone.utc)
LAT, LON = 45.0, -30.0
TIME = np.arange(10 * RATE) / RATE


def glide(hz: np.ndarray, harmonics: tuple[float, ...]) -> np.ndarray:
    phase = 2 * np.pi * np.cumsum(hz) / RATE
    return np.sum([level * np.sin(number * phase) for number, level in enumerate(harmonics, 1)], axis=0)


def siren() -> np.ndarray:
    return glide(1000 - 380 * np.cos(2 * np.pi * TIME / 3.3), (1, 0.25, 0.3, 0.08, 0.1))


def bell() -> np.ndarray:
    ratios = (0.5, 1, 1.19, 1.5, 2, 2.51, 2.67, 3.01, 3.3, 4.17, 5.43, 6.8, 8.2)
    levels = (0.15, 0.4, 0.7, 0.2, 1, 0.4, 0.3, 0.9, 0.2, 0.7, 0.5, 0.3, 0.2)
    ring = np.sum(
        [
            level * np.exp(-TIME * (0.3 + 0.5 * ratio)) * np.sin(2 * np.pi * 440 * ratio * TIME)
            for ratio, level in zip(ratios, levels, strict=True)
        ],
        axis=0,
    )
    strikes = np.arange(0.2, 9, 1.1)
    return np.sum([np.pad(ring, (round(at * RATE), 0))[: len(TIME)] for at in strikes], axis=0)


def birds(rng: np.random.Generator) -> np.ndarray:
    song = np.zeros(len(TIME))
    for phrase in np.arange(0.3, 8.6, 1.4):
        top, length = rng.uniform(4000, 6000), round(rng.uniform(0.05, 0.11) * RATE)
        for note in range(rng.integers(4, 8)):
            hz = np.geomspace(top, top * rng.uniform(0.5, 0.7), length)
            start = round(phrase * RATE) + note * (length + 700)
            song[start : start + length] += glide(hz, (1,)) * np.hanning(length)
    return song


def outdoors(sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With an echo off the houses and a murmur behind it."""
    echo = rng.normal(0, 0.03, len(TIME)) * np.exp(-TIME * 3)
    echo[0] = 1
    size = 2 * len(TIME)
    heard = np.fft.irfft(np.fft.rfft(sound, size) * np.fft.rfft(echo, size))[: len(TIME)]
    murmur = np.fft.irfft(
        np.fft.rfft(rng.normal(size=len(TIME))) / np.sqrt(np.arange(len(TIME) // 2 + 1) + 200)
    )
    return 0.05 * heard / heard.std() + 0.003 * murmur / murmur.std()


def write_sound() -> None:
    rng = np.random.default_rng(0)
    sound = np.concatenate([outdoors(part, rng) for part in (siren(), bell(), birds(rng))])
    soundfile.write(FOLDER / "street.flac", sound, RATE, "PCM_16")


def write_map() -> None:
    points = [
        ({"amenity": "place_of_worship"}, (0.001, 0.001)),
        ({"amenity": "hospital"}, (-0.002, -0.002)),
        ({"amenity": "cafe"}, (0.0005, 0.002)),
        ({"highway": "bus_stop"}, (0, 0.0005)),
        ({"railway": "tram_stop"}, (0.0002, -0.001)),
    ]
    lines = [
        ({"highway": "primary"}, [(0, -0.02), (0, 0.02)]),
        ({"highway": "residential"}, [(-0.01, 0.003), (0.01, 0.003)]),
        ({"railway": "tram"}, [(0.0002, -0.02), (0.0002, 0.002)]),
        (
            {"leisure": "park"},
            [(0.001, 0.004), (0.001, 0.008), (0.004, 0.008), (0.004, 0.004), (0.001, 0.004)],
        ),
        ({"natural": "coastline"}, [(-0.012, -0.02), (-0.012, 0.02)]),
    ]
    offsets = dict.fromkeys(
        [offset for _, offset in points] + [offset for _, line in lines for offset in line]
    )
    ids = {offset: number for number, offset in enumerate(offsets, 1)}
    pairs_at = {offset: tags for tags, offset in points}
    with osmium.SimpleWriter(FOLDER / "town.osm", overwrite=True) as writer:
        for (north, east), number in ids.items():
            writer.add_node(
                Node(id=number, location=(LON + east, LAT + north), tags=pairs_at.get((north, east), {}))
            )
        for number, (tags, line) in enumerate(lines, 1):
            writer.add_way(Way(id=number, nodes=[ids[offset] for offset in line], tags=tags))


def write_track() -> None:
    segment = gpxpy.gpx.GPXTrackSegment(
        [
            gpxpy.gpx.GPXTrackPoint(
                LAT, round(LON + second * 1.4e-4, 6), time=START + timedelta(seconds=second)
            )
            for second in range(0, 31, 5)
        ]
    )
    document = gpxpy.gpx.GPX()
    document.creator = "geoat"
    document.tracks.append(gpxpy.gpx.GPXTrack("A bus heading east"))
    document.tracks[0].segments.append(segment)
    (FOLDER / "bus.gpx").write_text(document.to_xml() + "\n", encoding="utf-8")


if __name__ == "__main__":
    write_sound()
    write_map()
    write_track()

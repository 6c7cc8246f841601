"""Sound scenes paired with real map squares by a synthetic rule, and what the trainer's benchmarks share.

Three OSM extracts are cut into 200 m squares that do not overlap; those with five tags or more are kept.
`informative`: a scene draws a square with a weight of 100 for each of its labels whose cue the square has.
`random`: every square is as likely as any other.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geoat_edge.core.messages import Position
from geoat_edge.core.settings import StateSettings
from geoat_edge.maps.grid import METRES_PER_DEGREE
from geoat_edge.maps.map_file import open_map
from geoat_edge.maps.osm_pairs import SquareRule, canonical
from geoat_edge.maps.settings import MapSettings
from geoat_edge.maps.surroundings import Surroundings
from geoat_train.data.atbench import METADATA, PREPARED, Prepared, poi_text
from tests.support.shared import SHARED

CLIPS = 3854  # as many as Geo-ATBench has
RULE = SquareRule(side_m=200)
MIN_TAGS = 5
CUE_WEIGHT = 100
EXTRACTS = [SHARED / f"fixtures/osm/{name}.osm.pbf" for name in ("helsinki", "monaco", "north-bayreuth")]
NIGHTLIFE = ("amenity=bar", "amenity=pub", "amenity=restaurant", "amenity=nightclub")
# Model-written. Other labels, such as Siren, Plane and Wind, are as likely anywhere.
CUES = {
    "Bird sounds": ("landuse=forest", "natural=wood", "leisure=park"),
    "Crickets": ("landuse=meadow", "landuse=farmland", "landuse=grass"),
    "Insects": ("landuse=meadow", "landuse=farmland", "leisure=garden"),
    "Waves": ("natural=coastline", "natural=beach", "man_made=pier"),
    "Dog": ("landuse=residential", "building=house"),
    "Footsteps": ("highway=pedestrian", "highway=steps"),
    "Speech": ("amenity=cafe", *NIGHTLIFE),
    "Music": NIGHTLIFE,
    "Singing": NIGHTLIFE,
    "Bell": ("amenity=place_of_worship", "building=church"),
    "Car": ("highway=motorway", "highway=primary", "highway=secondary"),
    "Vehicle horn": ("highway=primary", "highway=traffic_signals"),
    "Bus": ("highway=bus_stop",),
    "Tram": ("railway=tram",),
    "Train": ("railway=rail",),
    "Helicopter": ("aeroway=helipad", "amenity=hospital"),
}


def make_scenes(work: Path) -> Path:
    folder = work / "scenes"
    if not (folder / METADATA).exists():
        command = [sys.executable, SHARED / "sounds/scenes.py", "fit", folder, "--count", str(CLIPS)]
        subprocess.run(command, check=True)
    return folder


def map_squares() -> list[frozenset[str]]:
    squares = []
    for extract in EXTRACTS:
        box = open_map(extract, StateSettings()).bounds
        north = RULE.side_m / METRES_PER_DEGREE
        east = north / math.cos(math.radians(box.north))
        with Surroundings(MapSettings(map=extract)) as surroundings:
            for lat in np.arange(box.south + north / 2, box.north, north):
                for lon in np.arange(box.west + east / 2, box.east, east):
                    pairs = surroundings.at(Position(lat=lat, lon=lon, source="fixed"), RULE).pairs
                    squares.append(frozenset(map(canonical, pairs)))
    return sorted({pairs for pairs in squares if len(pairs) >= MIN_TAGS}, key=sorted)


def make_paired(work: Path, pairing: str, count: int) -> Path:
    """A data set of the first `count` scenes."""
    folder = work / f"{pairing}-{count}"
    if (folder / METADATA).exists():
        return folder
    entries = json.loads((make_scenes(work) / METADATA).read_text())[:count]
    squares, random = map_squares(), np.random.default_rng(0)
    cued = {
        label: np.array([not pairs.isdisjoint(cues) for pairs in squares]) for label, cues in CUES.items()
    }
    for entry in entries:
        weights = np.ones(len(squares))
        for label in (segment["label"] for segment in entry["segments"]):
            if pairing == "informative" and label in cued:
                weights[cued[label]] *= CUE_WEIGHT
        pairs = squares[random.choice(len(squares), p=weights / weights.sum())]
        entry |= {"file": f"../scenes/audio/{entry['id']}.wav", "poi_texts": sorted(map(poi_text, pairs))}
    folder.mkdir()
    (folder / PREPARED).write_text(Prepared(square=RULE).model_dump_json())
    (folder / METADATA).write_text(json.dumps(entries))
    return folder


class Cost(NamedTuple):
    cpu_s: float
    wall_s: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.cpu_s:.0f} s of CPU, {self.wall_s:.0f} s in all, {self.peak_mb:.0f} MB"


def geoat_train(work: Path, *arguments: object) -> Cost:
    return run_program(Path(sys.executable).with_name("geoat-train"), work, *arguments)


def run_program(program: Path, work: Path, *arguments: object) -> Cost:
    """As a user does, with the cache in `work`."""
    command = [program, *map(str, arguments)]
    started = time.monotonic()
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, env=os.environ | {"GEOAT_CACHE_DIR": str(work / "cache")}
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{program.name} {arguments[0]} failed")
    return Cost(usage.ru_utime + usage.ru_stime, time.monotonic() - started, usage.ru_maxrss / 1024)


def run_steps(description: str, steps: dict[str, Callable[[Path, int], None]]) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("steps", nargs="*", help=f"of {', '.join(steps)}; all by default")
    parser.add_argument("--work", type=Path, help="keep scenes, caches and runs here; they take 3 GB")
    parser.add_argument("--clips", type=int, default=CLIPS, help=f"how many scenes to use, up to {CLIPS}")
    arguments = parser.parse_args()
    if not (SHARED / "sounds").is_dir():
        sys.exit("skipped: needs sounds/ and fixtures/ in the folder that GEOAT_TEST_DATA names")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.steps or steps:
            steps[name](arguments.work or Path(scratch), arguments.clips)

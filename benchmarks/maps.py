"""Packs, look-ups, Overpass tiles and tracks, beside plain pyosmium, shapely, overpy and gpxpy.

python -m benchmarks.maps                 a town, and a city of ten times its size
python -m benchmarks.maps --copies 5 50   smaller maps

The maps are copies of central Helsinki, side by side. Each measurement has a process of its own.
"""

import argparse
import gzip
import json
import math
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from geoat_edge.maps.grid import Box, Cell, square
from geoat_edge.maps.osm_pairs import OSM_KEYS, SquareRule
from tests.support.shared import SHARED

HELSINKI = Box(24.9352, 60.1642, 24.9534, 60.1791)
MONACO_TILE = Cell.at(43.73, 7.41)
LOOK_UPS = 500


def shift(copy, copies):
    """Degrees east and north of the original."""
    row, column = divmod(copy, math.ceil(math.sqrt(copies)))
    return column * (HELSINKI.east - HELSINKI.west), row * (HELSINKI.north - HELSINKI.south)


def make_city(path, copies):
    import osmium

    def convert(source, target):
        with osmium.io.Reader(source) as reader, osmium.SimpleWriter(target, overwrite=True) as writer:
            osmium.apply(reader, writer)

    text = path.with_suffix(".opl")
    convert(SHARED / "fixtures/osm/helsinki.osm.pbf", osmium.io.File(str(text), "opl,add_metadata=false"))
    lines = text.read_text().splitlines()
    with text.open("w") as file:
        for kind in "nwr":
            # Each copy's ids get a prefix, and are padded so that they stay in order.
            objects = "\n".join(line for line in lines if line[0] == kind) + "\n"
            objects = re.sub(r"(?m)(^[nwr]|[NM,][nwr])(\d+)", lambda id: f"{id[1]}\0{id[2]:0>10}", objects)
            parts = re.split(r" x(\S+) y(\S+)$", objects, flags=re.M)
            places = np.array([parts[1::3], parts[2::3]], float).T
            template = " x%.7f y%.7f".join(part.replace("%", "%%") for part in parts[::3])
            for copy in range(copies):
                moved = template % tuple((places + shift(copy, copies)).ravel().tolist())
                file.write(moved.replace("\0", str(copy + 1)))
    convert(text, path)
    text.unlink()


def positions(copies):
    """Scattered over the map, so that most need tiles that the last one did not."""
    random = np.random.default_rng(0)
    places = random.uniform(HELSINKI[:2], HELSINKI[2:], (LOOK_UPS, 2))
    places += [shift(copy, copies) for copy in random.integers(copies, size=LOOK_UPS)]
    return places[:, ::-1].tolist()


def cpu_s(function, *arguments):
    began = time.process_time()
    result = function(*arguments)
    return time.process_time() - began, result


def peak_mb():
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def time_look_ups(look_up, copies):
    times, answers = zip(*(cpu_s(look_up, *place) for place in positions(copies)), strict=True)
    median, slow = np.percentile(times, [50, 99]) * 1000
    return {"median": median, "slow": slow, "node_mb": peak_mb(), "answers": answers}


def geoat_build(extract, pack):
    from geoat_edge.maps.build import build_pack

    began, used = time.perf_counter(), time.process_time()
    build_pack(extract, pack)
    return {"build": time.perf_counter() - began, "cpu": time.process_time() - used, "build_mb": peak_mb()}


def geoat_look_ups(pack, copies):
    from geoat_edge.core.messages import Position
    from geoat_edge.maps.settings import MapSettings
    from geoat_edge.maps.surroundings import Surroundings

    rule = SquareRule()
    with Surroundings(MapSettings(map=pack, state_dir=pack.parent, overpass="off")) as place:
        return time_look_ups(
            lambda lat, lon: place.at(Position(lat=lat, lon=lon, source="gps"), rule).pairs, copies
        )


def plain_tags(tags):
    return [f"{key}={tags[key]}" for key in OSM_KEYS if key in tags]


def plain_map(extract, copies):
    """As pyosmium's manual shows: let it assemble the shapes, and keep them in shapely's R-tree."""
    import osmium
    import shapely

    def load():
        factory, shapes, tags = osmium.geom.WKBFactory(), [], []
        make = {"n": factory.create_point, "w": factory.create_linestring, "a": factory.create_multipolygon}
        for item in (
            osmium.FileProcessor(extract).with_areas().with_filter(osmium.filter.KeyFilter(*OSM_KEYS))
        ):
            try:
                shapes.append(make[item.type_str()](item))
            except (KeyError, RuntimeError, osmium.InvalidLocationError):
                continue
            tags.append(plain_tags(item.tags))
        return shapely.STRtree(shapely.from_wkb(shapes)), tags

    def look_up(lat, lon):
        found = tree.query(shapely.box(*square(lat, lon, 1000)), predicate="intersects")
        return {tag for index in found.tolist() for tag in tags[index]}

    began, used = time.perf_counter(), time.process_time()
    tree, tags = load()
    build = {"build": time.perf_counter() - began, "cpu": time.process_time() - used, "build_mb": peak_mb()}
    return build | time_look_ups(look_up, copies)


def make_reply(times):
    """The densest recorded tile, with each of its elements repeated."""
    reply = json.loads(
        gzip.decompress((SHARED / "fixtures/overpass/tiles/monaco_43.72_7.40.json.gz").read_bytes())
    )
    elements = [
        item | {"id": item["id"] + copy * 10**11} for copy in range(times) for item in reply["elements"]
    ]
    return json.dumps(reply | {"elements": elements}).encode()


def geoat_tile(reply):
    from geoat_edge.maps.overpass import parse_tile

    seconds, tile = min((cpu_s(parse_tile, reply, MONACO_TILE) for _ in range(3)), key=lambda run: run[0])
    return {"read": seconds, "mb": peak_mb(), "kept": len(tile.encode()) / 1e6}


def plain_tile(reply):
    """overpy's own parser, then a shape for each node and way. The reply is what would be cached."""
    import overpy
    import shapely

    def load():
        result = overpy.Overpass().parse_json(reply)
        ways = [way for way in result.ways if "geometry" in way.attributes]
        shapes = [shapely.Point(node.lon, node.lat) for node in result.nodes]
        shapes += [
            shapely.LineString([(at["lon"], at["lat"]) for at in way.attributes["geometry"]]) for way in ways
        ]
        return shapely.STRtree(shapes), [plain_tags(item.tags) for item in result.nodes + ways]

    return {"read": min(cpu_s(load)[0] for _ in range(3)), "mb": peak_mb(), "kept": len(reply) / 1e6}


def make_track(path, hours):
    seconds = np.arange(hours * 3600)
    times = np.datetime64("2026-05-04T06:00:00") + seconds
    points = "".join(
        f'<trkpt lat="{60 + second / 1e5:.6f}" lon="25.0"><ele>9.5</ele><time>{at}Z</time></trkpt>\n'
        for second, at in zip(seconds, times, strict=True)
    )
    path.write_text(
        f'<gpx xmlns="http://www.topografix.com/GPX/1/1"><trk><trkseg>{points}</trkseg></trk></gpx>'
    )


def geoat_track(path):
    from geoat_edge.position.track import read_track

    return {"read": cpu_s(read_track, path)[0], "mb": peak_mb()}


def plain_track(path):
    import gpxpy

    return {"read": cpu_s(gpxpy.parse, path.read_text())[0], "mb": peak_mb()}


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_rows(subject, names, ours, plain):
    for key, name in names.items():
        figures = " | ".join(f"{value:.{2 if value < 10 else 0}f}" for value in (ours[key], plain[key]))
        print(f"| {subject} | {name} | {figures} | {plain[key] / ours[key]:.1f}x |", flush=True)
        subject = ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--copies", type=int, nargs="*", default=[20, 200])
    parser.add_argument("--extracts-only", action="store_true", help="leave out Overpass replies and tracks")
    given = parser.parse_args()
    if not (SHARED / "fixtures/osm").exists():
        raise SystemExit("needs fixtures/osm and fixtures/overpass in the folder that GEOAT_TEST_DATA names")
    print("| Input | Measure | geoat | Plain | Plain / geoat |\n|---|---|---|---|---|")
    for times in () if given.extracts_only else (1, 10):
        reply = make_reply(times)
        names = {"read": "read, CPU s", "mb": "read, peak MB", "kept": "kept on disk, MB"}
        subject = f"Overpass reply of {len(reply) / 1e6:.1f} MB"
        print_rows(subject, names, apart(geoat_tile, reply), apart(plain_tile, reply))
    for hours in () if given.extracts_only else (2, 20):
        with tempfile.TemporaryDirectory() as folder:
            make_track(track := Path(folder, "bus.gpx"), hours)
            names = {"read": "read, CPU s", "mb": "read, peak MB"}
            print_rows(
                f"GPX of {hours} h at 1 Hz", names, apart(geoat_track, track), apart(plain_track, track)
            )
    names = {
        "build": "build, s by the clock",
        "cpu": "build, CPU s",
        "build_mb": "build, peak MB",
        "median": "look-up, median ms",
        "slow": "look-up, 99th percentile ms",
        "node_mb": "process that looks up, peak MB",
    }
    notes = []
    for copies in given.copies:
        with tempfile.TemporaryDirectory() as folder:
            extract, pack = Path(folder, "city.osm.pbf"), Path(folder, "city.geoatmap")
            apart(make_city, extract, copies)
            ours = apart(geoat_build, extract, pack) | apart(geoat_look_ups, pack, copies)
            plain = apart(plain_map, extract, copies)
            print_rows(f"Extract of {extract.stat().st_size / 1e6:.0f} MB", names, ours, plain)
            pairs = list(zip(ours["answers"], plain["answers"], strict=True))
            share = sum(len(found & wanted) for found, wanted in pairs) / sum(
                len(wanted) for _, wanted in pairs
            )
            notes.append(
                f"{copies} copies: a pack of {pack.stat().st_size / 1e6:.0f} MB, "
                f"which gave {share:.2%} of the tags that the plain way found."
            )
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()

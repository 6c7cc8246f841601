"""OpenStreetMap objects as shapes with pairs, read the same way from an extract and from Overpass."""

import struct
from collections.abc import Sequence
from itertools import chain, groupby
from typing import NamedTuple, Protocol

from geoat_edge.maps.osm_pairs import OSM_KEYS, spell

Point = tuple[float, float]  # lon, lat

# WKB is packed here, because a call to shapely for each object takes longer than all the rest.
_HEADER = struct.Struct("<BII")  # little-endian, type, count
_POINT, _LINE, _COLLECTION = 1, 2, 7

# A closed way with one of these is a loop, such as a ring road or an island's shore, unless it says area=yes.
_LINEAR_KEYS = frozenset({"highway", "railway", "waterway"})
_AREAS_OF_LINEAR_KEYS = frozenset({
    "highway=services", "highway=rest_area", "railway=station", "railway=yard", "railway=platform",
    "waterway=riverbank", "waterway=dock", "waterway=boatyard",
})  # fmt: skip
_LINEAR_PAIRS = frozenset({
    "natural=coastline", "natural=cliff", "natural=ridge", "natural=arete", "natural=tree_row",
    "aeroway=runway", "aeroway=taxiway", "leisure=track", "man_made=embankment", "man_made=dyke",
    "man_made=pipeline", "man_made=cutline",
})  # fmt: skip


class OsmValues(Protocol):
    """A dict from Overpass, or osmium's tag list."""

    def get(self, key: str, /) -> str | None: ...


class Feature(NamedTuple):
    """Shapes are WKB, which shapely reads in bulk."""

    pairs: Sequence[str]
    shape: bytes
    area_pairs: Sequence[str] = ()  # those that also hold inside the shape, if its lines close


def stored_pairs(values: OsmValues) -> list[str]:
    get = values.get
    return [spell(key, value) for key in OSM_KEYS if (value := get(key))]


def closed_way_area_pairs(values: OsmValues, stored: list[str]) -> list[str]:
    if (area := values.get("area")) in ("yes", "no"):
        return stored if area == "yes" else []
    return [pair for pair in stored if not _is_linear(pair)]


def relation_area_pairs(values: OsmValues, stored: list[str]) -> list[str]:
    return stored if values.get("type") in ("multipolygon", "boundary") else []


def _is_linear(pair: str) -> bool:
    if pair.partition("=")[0] in _LINEAR_KEYS:
        return pair not in _AREAS_OF_LINEAR_KEYS
    return pair in _LINEAR_PAIRS


def point_shape(at: Point) -> bytes:
    return struct.pack("<BIdd", 1, _POINT, *at)


def broken_line(points: Sequence[Point | None]) -> bytes:
    """A way that may lack some nodes. Joining across them would draw a line where there is none."""
    runs = [list(filter(None, run)) for is_located, run in groupby(points, bool) if is_located]
    return collection([_line(run) if len(run) > 1 else point_shape(run[0]) for run in runs])


def collection(shapes: Sequence[bytes]) -> bytes:
    return shapes[0] if len(shapes) == 1 else _HEADER.pack(1, _COLLECTION, len(shapes)) + b"".join(shapes)


def packed_line(coordinates: bytes) -> bytes:
    """From little-endian doubles, two for each point."""
    return _HEADER.pack(1, _LINE, len(coordinates) // 16) + coordinates


def _line(points: list[Point]) -> bytes:
    return packed_line(struct.pack(f"<{2 * len(points)}d", *chain(*points)))

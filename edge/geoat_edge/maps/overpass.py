"""Asks an Overpass server for one tile.

overpy reads the elements, but does not make the request: its own has no timeout, User-Agent, compression or
size limit.
"""

import gc
import json
import re
import struct
from collections.abc import Iterator
from typing import Any

import overpy
import shapely

from geoat_edge.core.errors import InputError
from geoat_edge.maps.cutting import cut
from geoat_edge.maps.features import (
    Feature,
    broken_line,
    closed_way_area_pairs,
    collection,
    point_shape,
    relation_area_pairs,
    stored_pairs,
)
from geoat_edge.maps.grid import Cell
from geoat_edge.maps.http_post import post
from geoat_edge.maps.osm_pairs import OSM_KEYS
from geoat_edge.maps.overpass_client import Declined
from geoat_edge.maps.tile import Tile

_AREA_ID_OFFSET = 3_600_000_000
_DEGREES = re.compile(r"-?\d+\.\d+")  # faults are published, and must not give the position away
_MALFORMED = (
    ValueError,
    TypeError,
    KeyError,
    AttributeError,
    InputError,
    struct.error,
    overpy.exception.OverPyException,
    shapely.errors.ShapelyError,
)


def tile_query(cell: Cell) -> str:
    """The tile's features with their geometry, then the areas around its centre with tags alone."""
    west, south, east, north = cell.box
    features = "".join(f'nwr["{key}"];' for key in OSM_KEYS)
    return (
        f"[out:json][timeout:90][bbox:{south:.2f},{west:.2f},{north:.2f},{east:.2f}];({features});out geom;"
        f"is_in({(south + north) / 2:.2f},{(west + east) / 2:.2f});out tags;"
    )


def download_tile(url: str, cell: Cell) -> Tile:
    return parse_tile(post(url, {"data": tile_query(cell)}), cell)


def parse_tile(reply: bytes, cell: Cell) -> Tile:
    gc.disable()  # it would search a million new objects again and again
    try:
        document = json.loads(reply)
        # A timeout or memory error comes as status 200 with a remark, and perhaps some of the elements.
        if remark := document.get("remark"):
            raise Declined(f"it gave up: {_DEGREES.sub('...', remark)!r:.200}")
        features = list(_features(document.pop("elements"), cell))
        return Tile.merged([tile for _, tile in cut(features, (cell, cell))])
    except _MALFORMED:
        raise Declined("its reply is not Overpass JSON") from None
    finally:
        gc.enable()


def _features(elements: list[dict[str, Any]], cell: Cell) -> Iterator[Feature]:
    # Elements with geometry come first. An area that comes later without any, and was not among them,
    # surrounds the centre and has no edge in the tile: it encloses the whole tile.
    around = shapely.box(*cell.box).buffer(0.01, join_style="mitre").exterior.wkb
    ways, relations = set(), set()
    for element in elements:
        if element["type"] == "node":
            node = overpy.Node.from_json(element)
            yield Feature(stored_pairs(node.tags), point_shape((node.lon, node.lat)))
        elif element["type"] == "way":
            way = overpy.Way.from_json(element)
            pairs = stored_pairs(way.tags)
            if (geometry := way.attributes.get("geometry")) is not None:
                ways.add(way.id)
                closed = geometry[:1] == geometry[-1:]
                line = broken_line([point and (point["lon"], point["lat"]) for point in geometry])
                yield Feature(pairs, line, closed_way_area_pairs(way.tags, pairs) if closed else ())
            elif way.id not in ways:
                yield Feature((), around, closed_way_area_pairs(way.tags, pairs))
        elif element["type"] == "relation":
            relation = overpy.Relation.from_json(element)
            relations.add(relation.id)
            pairs = stored_pairs(relation.tags)
            shape = collection([_member_shape(member) for member in relation.members])
            yield Feature(pairs, shape, relation_area_pairs(relation.tags, pairs))
        elif (area := overpy.Area.from_json(element)).id - _AREA_ID_OFFSET not in relations:
            yield Feature((), around, relation_area_pairs(area.tags, stored_pairs(area.tags)))


def _member_shape(member: Any) -> bytes:
    if "lat" in member.attributes:
        return point_shape((member.attributes["lon"], member.attributes["lat"]))
    return broken_line([(point.lon, point.lat) for point in member.geometry or ()])

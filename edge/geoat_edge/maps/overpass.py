"""Asks an Overpass server for one tile.

overpy reads the elements, but does not make the request: its own has no timeout, User-Agent, compression or
size limit.
"""

import gc
import json
import re
import socket
import ssl
import struct
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import httpx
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
from geoat_edge.maps.osm_pairs import OSM_KEYS
from geoat_edge.maps.overpass_client import Declined, Unreachable
from geoat_edge.maps.tile import Tile

MAX_REPLY_BYTES = 64_000_000
CONNECT_TIMEOUT_S = 10.0
# Probes end a connection after 20 s without a sign of life, while a slow server's kernel answers them.
_KEEPALIVE = {"TCP_KEEPIDLE": 8, "TCP_KEEPINTVL": 4, "TCP_KEEPCNT": 3}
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


class _TooLarge(Declined):
    pass


def tile_query(cell: Cell, cropped: bool = False) -> str:
    """The tile's features with their geometry, then the areas around its centre with pairs alone."""
    west, south, east, north = cell.box
    box = f"{south:.2f},{west:.2f},{north:.2f},{east:.2f}"
    features = "".join(f'nwr["{key}"];' for key in OSM_KEYS)
    return (
        f"[out:json][timeout:90][bbox:{box}];({features});out geom{f'({box})' if cropped else ''};"
        f"is_in({(south + north) / 2:.2f},{(west + east) / 2:.2f});out tags;"
    )


def download_tile(url: str, cell: Cell) -> Tile:
    """Raises Declined or Unreachable. The caller sets the deadline."""
    try:
        return parse_tile(_ask(url, tile_query(cell)), cell)
    except _TooLarge:
        # A great lake comes with all its shore. Cropping breaks rings, so it is the second choice.
        return parse_tile(_ask(url, tile_query(cell, cropped=True)), cell)


def _ask(url: str, query: str) -> bytes:
    headers = {"User-Agent": f"geoat/{version('geoat')} (sound sensor node)", "Accept-Encoding": "gzip"}
    timeout = httpx.Timeout(None, connect=CONNECT_TIMEOUT_S)
    try:
        with (
            httpx.Client(headers=headers, timeout=timeout, verify=ssl.create_default_context()) as client,
            client.stream("POST", url, data={"data": query}, extensions={"trace": _keep_alive}) as response,
        ):
            if not response.is_success:
                status, retry_after = response.status_code, response.headers.get("Retry-After", "")
                raise Declined(
                    f"it answered {status} {httpx.codes.get_reason_phrase(status)}".strip(),
                    int(retry_after) if retry_after.isdecimal() else 0,
                    status in (429, 502, 503, 504),
                )
            reply = bytearray()
            for chunk in response.iter_bytes():
                reply += chunk
                if len(reply) > MAX_REPLY_BYTES:
                    raise _TooLarge(f"its reply is over {MAX_REPLY_BYTES // 10**6} MB")
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise Unreachable(str(error)) from None
    return bytes(reply)


def _keep_alive(event: str, details: dict[str, Any]) -> None:
    """httpx takes socket options only with a transport of one's own, which ignores the proxy variables."""
    if event == "connection.connect_tcp.complete":
        link = details["return_value"].get_extra_info("socket")
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):  # macOS lacks the first
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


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
                yield Feature(
                    pairs, _line(geometry), closed_way_area_pairs(way.tags, pairs) if closed else ()
                )
            elif way.id not in ways:
                yield Feature((), around, closed_way_area_pairs(way.tags, pairs))
        elif element["type"] == "relation":
            # overpy cannot read a member that was cropped.
            shape = collection([_member_shape(member) for member in element.pop("members", ())])
            relation = overpy.Relation.from_json(element)
            relations.add(relation.id)
            pairs = stored_pairs(relation.tags)
            yield Feature(pairs, shape, relation_area_pairs(relation.tags, pairs))
        elif (area := overpy.Area.from_json(element)).id - _AREA_ID_OFFSET not in relations:
            yield Feature((), around, relation_area_pairs(area.tags, stored_pairs(area.tags)))


def _member_shape(member: dict[str, Any]) -> bytes:
    return _line([member] if "lat" in member else member.get("geometry", ()))


def _line(geometry: list[dict[str, float] | None]) -> bytes:
    return broken_line([(point["lon"], point["lat"]) if point else None for point in geometry])

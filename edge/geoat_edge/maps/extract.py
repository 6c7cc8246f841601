"""Reads the features of an OpenStreetMap extract."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import osmium

from geoat_edge.core.errors import InputError
from geoat_edge.maps.features import (
    Feature,
    Point,
    broken_line,
    closed_way_area_pairs,
    collection,
    point_shape,
    relation_area_pairs,
    stored_pairs,
)
from geoat_edge.maps.grid import Box
from geoat_edge.maps.osm_pairs import OSM_KEYS

MAX_BYTES = 2_000_000_000
_FORMATS = {".pbf": "pbf", ".osm": "osm", ".xml": "osm", ".gz": "osm.gz", ".bz2": "osm.bz2"}


class _Relation(NamedTuple):
    pairs: list[str]
    area_pairs: list[str]
    nodes: list[int]
    ways: list[int]


class Extract:
    """Takes a pass for each kind of object, so the file need not be sorted."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise InputError(
                f"{path} is neither a map pack nor an extract (.osm.pbf, .osm, .osm.gz, .osm.bz2)"
            )
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"the extract {path} is over {MAX_BYTES // 10**9} GB; cut it down with `osmium extract`"
            )
        self._path = path
        # Absolute, because osmium would hand a name such as `http:...` to curl.
        self._file = osmium.io.File(str(path.absolute()), _FORMATS[path.suffix.lower()])
        self._wkb = osmium.geom.WKBFactory()

    def bounds(self) -> Box | None:
        """The box that the extract says it was cut to."""
        with self._reading(), osmium.io.Reader(self._file, osmium.osm.NOTHING) as reader:
            box = reader.header().box()
        if not box.valid():
            return None
        return Box(box.bottom_left.lon, box.bottom_left.lat, box.top_right.lon, box.top_right.lat)

    def features(self) -> Iterator[Feature]:
        with self._reading():
            relations = [_relation(relation) for relation in self._objects(osmium.osm.RELATION, _has_key())]
            index = osmium.index.create_map("flex_mem")
            locations = osmium.NodeLocationsForWays(index)
            locations.ignore_errors()
            for node in self._objects(osmium.osm.NODE, locations, _has_key()):
                if (at := node.location).valid():
                    yield Feature(stored_pairs(node.tags), point_shape((at.lon, at.lat)))
            members = {way: b"" for relation in relations for way in relation.ways}
            yield from self._ways(locations, members)
            for relation in relations:
                lines = [members[way] for way in relation.ways if members[way]]
                points = [point_shape(at) for node in relation.nodes if (at := self._node(index, node))]
                if lines or points:
                    yield Feature(relation.pairs, collection(lines + points), relation.area_pairs)

    def _ways(self, locations: Any, members: dict[int, bytes]) -> Iterator[Feature]:
        """Also fills in the shapes of `members`."""
        ways = unlocated = 0
        for way in self._objects(osmium.osm.WAY, locations):
            pairs, is_member = stored_pairs(way.tags), way.id in members
            if not (pairs or is_member):
                continue
            try:
                shape, closed = bytes.fromhex(self._wkb.create_linestring(way)), way.is_closed()
            except (osmium.InvalidLocationError, RuntimeError):  # nodes are missing, or only one is left
                points = [
                    (node.lon, node.lat) if node.location.valid() else self._drawn_node(node.ref)
                    for node in way.nodes
                ]
                shape, closed = broken_line(points), len(points) > 1 and way.is_closed()
                unlocated += not any(points)
            ways += 1
            if is_member:
                members[way.id] = shape
            if pairs:
                yield Feature(pairs, shape, closed_way_area_pairs(way.tags, pairs) if closed else ())
        if unlocated > ways / 2:
            raise InputError(f"most ways in {self._path} lack their nodes; export it again with the nodes")

    def _node(self, index: Any, node: int) -> Point | None:
        if node < 0:
            return self._drawn_node(node)
        try:
            location = index.get(node)
        except KeyError:
            return None
        return (location.lon, location.lat) if location.valid() else None

    def _drawn_node(self, node: int) -> Point | None:
        """Editors give new nodes negative ids, which osmium's index does not hold."""
        return self._drawn_nodes.get(node) if node < 0 else None

    @functools.cached_property
    def _drawn_nodes(self) -> dict[int, Point]:
        nodes = self._objects(osmium.osm.NODE)
        return {node.id: (node.lon, node.lat) for node in nodes if node.id < 0 and node.location.valid()}

    def _objects(self, kind: Any, *handlers: Any) -> Iterator[Any]:
        with osmium.io.Reader(self._file, kind) as reader:
            yield from osmium.OsmFileIterator(reader, *handlers)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError, osmium.InvalidLocationError) as error:
            raise InputError(f"{self._path} is not a readable OpenStreetMap extract: {error}") from None


def _has_key() -> Any:
    return osmium.filter.KeyFilter(*OSM_KEYS)


def _relation(relation: Any) -> _Relation:
    pairs = stored_pairs(relation.tags)
    members = [(member.type, member.ref) for member in relation.members]
    return _Relation(
        pairs,
        relation_area_pairs(relation.tags, pairs),
        nodes=[ref for kind, ref in members if kind == "n"],
        ways=[ref for kind, ref in members if kind == "w"],
    )

"""Reads the features of an OpenStreetMap extract."""

import bz2
import contextlib
import functools
import gzip
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers import expat

import numpy as np
import osmium

from geoat_edge.core.errors import InputError
from geoat_edge.maps.features import (
    Feature,
    Point,
    broken_line,
    collection,
    packed_line,
    point_shape,
    relation_area_pairs,
    stored_pairs,
)
from geoat_edge.maps.grid import Box
from geoat_edge.maps.listing import UNLOCATED, Listing, pairs_of, way_nodes
from geoat_edge.maps.osm_pairs import OSM_KEYS

MAX_BYTES = 2_000_000_000
_FORMATS = {".pbf": "pbf", ".osm": "osm", ".xml": "osm", ".gz": "osm.gz", ".bz2": "osm.bz2"}
_XML_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open}
_UNREADABLE = RuntimeError, ValueError, EOFError, zlib.error, gzip.BadGzipFile, expat.ExpatError


class _Relation(NamedTuple):
    pairs: list[str]
    area_pairs: list[str]
    nodes: list[int]
    ways: list[str]  # as the listing names them


class Extract:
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
        self._address, self._format = str(path.absolute()), _FORMATS[path.suffix.lower()]
        self._file = osmium.io.File(self._address, self._format)
        self._ways = self._unlocated_ways = 0

    def bounds(self) -> Box | None:
        """The box that the extract says it was cut to."""
        with self._reading(), osmium.io.Reader(self._file, osmium.osm.NOTHING) as reader:
            box = reader.header().box()
        if not box.valid():
            return None
        return Box(box.bottom_left.lon, box.bottom_left.lat, box.top_right.lon, box.top_right.lat)

    def features(self) -> Generator[Feature, None, None]:
        with self._reading(), contextlib.closing(Listing(self._address, self._format)) as listing:
            deleted = self._deleted()
            found = self._objects(osmium.osm.RELATION, osmium.filter.KeyFilter(*OSM_KEYS))
            relations = [_relation(relation) for relation in found if f"r{relation.id}" not in deleted]
            members = {way: b"" for relation in relations for way in relation.ways}
            nodes = {node for relation in relations for node in relation.nodes}
            places = dict(self._drawn_nodes) if min(nodes, default=0) < 0 else {}
            for chunk in listing.chunks(node for node in nodes if node > 0):
                places |= {int(at[0][1:]): (float(at[1]), float(at[2])) for at in chunk if at[0][0] == "m"}
                lines = [line for line in chunk if line[0] not in deleted]
                yield from _nodes([line for line in lines if line[0][0] == "n"])
                yield from self._way_features([line for line in lines if line[0][0] == "w"], members)
            if self._unlocated_ways > self._ways / 2:
                raise InputError(
                    f"most ways in {self._path} lack their nodes; export it again with the nodes"
                )
            for relation in relations:
                shapes = [members[way] for way in relation.ways if members[way]]
                shapes += [point_shape(places[node]) for node in relation.nodes if node in places]
                if shapes:
                    yield Feature(relation.pairs, collection(shapes), relation.area_pairs)

    def _way_features(self, lines: list[list[str]], members: dict[str, bytes]) -> Iterator[Feature]:
        """Also fills in the shapes of `members`."""
        ways = [(name, pairs_of(values), nodes) for name, values, nodes in lines]
        ways = [way for way in ways if (way[1].stored or way[0] in members) and way[2] != "N"]
        if not ways:
            return
        self._ways += len(ways)
        rows = way_nodes([nodes for _, _, nodes in ways])
        counts = np.array([nodes.count(",") + 1 for _, _, nodes in ways])
        ends = counts.cumsum()
        starts = ends - counts
        is_whole = (counts > 1) & (np.maximum.reduceat(rows[:, 1], starts) < UNLOCATED)
        is_closed = (counts > 1) & (rows[starts, 0] == rows[ends - 1, 0])
        packed = rows[:, 1:].astype("<f8").tobytes()
        facts = starts.tolist(), ends.tolist(), is_whole.tolist(), is_closed.tolist()
        for (name, pairs, _), start, end, whole, closed in zip(ways, *facts, strict=True):
            shape = packed_line(packed[16 * start : 16 * end]) if whole else self._broken(rows[start:end])
            if name in members:
                members[name] = shape
            if pairs.stored:
                yield Feature(pairs.stored, shape, pairs.if_closed if closed else ())

    def _broken(self, rows: np.ndarray) -> bytes:
        points = [
            (lon, lat) if lon < UNLOCATED else self._drawn_nodes.get(node) if node < 0 else None
            for node, lon, lat in rows.tolist()
        ]
        self._unlocated_ways += not any(points)
        return broken_line(points)

    def _deleted(self) -> set[str]:
        """An editor's file keeps what was deleted, and marks it with an attribute that osmium ignores."""
        deleted = set()

        def note(kind: str, attributes: dict[str, str]) -> None:
            if attributes.get("action") == "delete" or attributes.get("visible") == "false":
                deleted.add(kind[0] + attributes.get("id", ""))

        if self._format != "pbf":
            with self._path.open("rb") as file:  # a browser may unpack a download, and keep its name
                opener = _XML_OPENERS.get(file.read(2), open)
            parser = expat.ParserCreate()
            parser.StartElementHandler = note
            with opener(self._path, "rb") as file:
                parser.ParseFile(file)
        return deleted

    @functools.cached_property
    def _drawn_nodes(self) -> dict[int, Point]:
        """Editors give new nodes negative ids, which osmium's index does not hold."""
        nodes = self._objects(osmium.osm.NODE)
        return {node.id: (node.lon, node.lat) for node in nodes if node.id < 0 and node.location.valid()}

    def _objects(self, kind: Any, *handlers: Any) -> Iterator[Any]:
        with osmium.io.Reader(self._file, kind) as reader:
            yield from osmium.OsmFileIterator(reader, *handlers)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (*_UNREADABLE, osmium.InvalidLocationError) as error:
            raise InputError(f"{self._path} is not a readable OpenStreetMap extract: {error}") from None


def _nodes(lines: list[list[str]]) -> list[Feature]:
    return [
        Feature(pairs_of(values).stored, point_shape((float(lon[1:]), float(lat[1:]))))
        for _, values, lon, lat in lines
        if lon != "x" and abs(float(lon[1:])) <= 180 and abs(float(lat[1:])) <= 90
    ]


def _relation(relation: Any) -> _Relation:
    pairs = stored_pairs(relation.tags)
    members = [(member.type, member.ref) for member in relation.members]
    return _Relation(
        pairs,
        relation_area_pairs(relation.tags, pairs),
        nodes=[ref for kind, ref in members if kind == "n"],
        ways=[f"w{ref}" for kind, ref in members if kind == "w"],
    )

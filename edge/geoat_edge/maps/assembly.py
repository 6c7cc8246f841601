"""Puts an extract's nodes, ways and relations together into features."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from geoat_edge.maps.cutting import Lines, need_no_cutting
from geoat_edge.maps.features import (
    Feature,
    broken_line,
    closed_way_area_pairs,
    collection,
    packed_line,
    point_shape,
    relation_area_pairs,
    stored_pairs,
)
from geoat_edge.maps.pbf import UNITS_PER_DEGREE, Nodes, PbfFile, Tags, Ways


class _Relation(NamedTuple):
    pairs: list[str]
    area_pairs: list[str]
    nodes: np.ndarray
    ways: np.ndarray


class _Places:
    """Where each node is, in 16 bytes a node. All are added before any is found."""

    def __init__(self) -> None:
        # These grow in place, where joining arrays would need twice the memory.
        self._added = bytearray(), bytearray()

    def add(self, ids: np.ndarray, places: np.ndarray) -> None:
        self._added[0].extend(ids.tobytes())
        self._added[1].extend(places.T.astype(np.int32).tobytes())

    def finish(self) -> None:
        # With one row as the end mark, a search never runs off the arrays.
        self.add(np.array([np.iinfo(np.int64).max]), np.zeros((2, 1)))
        self._ids, self._places = (np.frombuffer(column, np.int64) for column in self._added)
        if (self._ids[1:] < self._ids[:-1]).any():
            self._places[:] = self._places[self._ids.argsort(kind="stable")]
            self._ids.sort()

    def find(self, ids: np.ndarray) -> np.ndarray:
        """Rows of longitude and latitude, which are NaN for a node that the extract lacks."""
        at = self._ids.searchsorted(ids)
        points = self._places[at].view(np.int32).reshape(-1, 2) / UNITS_PER_DEGREE
        points[self._ids[at] != ids] = np.nan
        return points


class Assembly:
    def __init__(self, file: PbfFile, deleted: Mapping[str, list[int]]) -> None:
        self._file, self._deleted = file, deleted
        self._places = _Places()
        self._members: dict[int, bytes] = {}  # the shapes of the ways in relations
        self.ways = self.unlocated_ways = 0

    def features(self) -> Iterator[Lines | Feature]:
        """Nine in ten need no cutting, and come in bulk as Lines."""
        for nodes in self._file.nodes():
            yield from self._nodes(nodes)
        self._places.finish()
        relations = list(self._relations())
        members = np.sort(np.concatenate([np.empty(0, np.int64), *(each.ways for each in relations)]))
        for ways in self._file.ways():
            yield from self._ways(ways, _among(ways.ids, members))
        for relation in relations:
            shapes = [shape for way in relation.ways.tolist() if (shape := self._members.get(way))]
            if len(relation.nodes):
                shapes += [point_shape(at) for at in _located(self._places.find(relation.nodes)) if at]
            if shapes:
                yield Feature(relation.pairs, collection(shapes), relation.area_pairs)

    def _nodes(self, nodes: Nodes) -> Iterator[Lines | Feature]:
        lons, lats = np.abs(nodes.places)
        on_globe = (lons <= 180 * UNITS_PER_DEGREE) & (lats <= 90 * UNITS_PER_DEGREE)
        self._places.add(nodes.ids[on_globe], nodes.places.compress(on_globe, axis=1))
        stored = _Stored.of(nodes.tags)
        kept = np.flatnonzero(stored.marks(len(nodes.ids)) & on_globe & self._exist("node", nodes.ids))
        points, counts = nodes.places.T[kept] / UNITS_PER_DEGREE, np.ones(len(kept), int)
        is_plain = need_no_cutting(points, points, is_closed=False)
        yield stored.lines(kept[is_plain], points, np.flatnonzero(is_plain), counts[is_plain])
        for values, at in zip(nodes.tags.of(kept[~is_plain]), points[~is_plain].tolist(), strict=True):
            yield Feature(stored_pairs(values), point_shape(at))

    def _ways(self, ways: Ways, is_member: np.ndarray) -> Iterator[Lines | Feature]:
        stored = _Stored.of(ways.tags)
        has_pairs = stored.marks(len(ways.ids))
        is_kept = (has_pairs | is_member) & (ways.counts > 0) & self._exist("way", ways.ids)
        if not is_kept.any():
            return
        kept, nodes = np.flatnonzero(is_kept), ways.nodes[np.repeat(is_kept, ways.counts)]
        counts, has_pairs, points = ways.counts[kept], has_pairs[kept], self._places.find(nodes)
        starts = counts.cumsum() - counts
        lows, highs = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
        is_whole = (counts > 1) & ~np.isnan(lows[:, 0])
        is_closed = (counts > 1) & (nodes[starts] == nodes[starts + counts - 1])
        self.ways += len(kept)

        def shape(way: int) -> bytes:
            line = points[starts[way] : starts[way] + counts[way]]
            return packed_line(line.astype("<f8").tobytes()) if is_whole[way] else broken_line(_located(line))

        self.unlocated_ways += np.isnan(np.fmin.reduceat(points[:, 0], starts)).sum()
        for way in np.flatnonzero(is_member[kept]).tolist():
            self._members[int(ways.ids[kept[way]])] = shape(way)
        is_plain = is_whole & need_no_cutting(lows, highs, is_closed)
        plain, others = np.flatnonzero(has_pairs & is_plain), np.flatnonzero(has_pairs & ~is_plain)
        yield stored.lines(kept[plain], points, starts[plain], counts[plain])
        for way, values in zip(others.tolist(), ways.tags.of(kept[others]), strict=True):
            pairs = stored_pairs(values)
            yield Feature(pairs, shape(way), closed_way_area_pairs(values, pairs) if is_closed[way] else ())

    def _relations(self) -> Iterator[_Relation]:
        """Of a long route or border, a city's extract holds few ways. The rest are not kept."""
        held, deleted = np.sort(self._file.way_ids()), set(self._deleted.get("relation", ()))
        for id, values, nodes, ways in self._file.relations():
            if (pairs := stored_pairs(values)) and id not in deleted:
                yield _Relation(pairs, relation_area_pairs(values, pairs), nodes, ways[_among(ways, held)])

    def _exist(self, kind: str, ids: np.ndarray) -> np.ndarray:
        return ~np.isin(ids, self._deleted.get(kind, []))


class _Stored(NamedTuple):
    """The tags that give a pair."""

    owner: np.ndarray
    pair: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, tags: Tags) -> "_Stored":
        names = ["".join(stored_pairs({key: value})) for key, value in tags.distinct]
        kept = np.array([bool(name) for name in names], bool)[tags.entry]
        return cls(tags.owner[kept], tags.entry[kept], names)

    def marks(self, count: int) -> np.ndarray:
        """Whether each of `count` objects has any."""
        return np.bincount(self.owner, minlength=count) > 0

    def lines(self, objects: np.ndarray, points: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> Lines:
        """A line for each pair of each of `objects`, whose points begin at `starts`."""
        kept = np.isin(self.owner, objects)
        at = objects.searchsorted(self.owner[kept])
        return Lines.picked(points, starts[at], counts[at], self.pair[kept], self.names, len(objects))


def _among(ids: np.ndarray, in_order: np.ndarray) -> np.ndarray:
    if not len(in_order):
        return np.zeros(len(ids), bool)
    return in_order.take(in_order.searchsorted(ids), mode="clip") == ids


def _located(points: np.ndarray) -> list[tuple[float, float] | None]:
    return [(lon, lat) if lon == lon else None for lon, lat in points.tolist()]  # NaN equals nothing

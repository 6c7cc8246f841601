"""Cuts features into tiles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from geoat_edge.core.errors import InputError
from geoat_edge.maps.features import Feature
from geoat_edge.maps.grid import METRES_PER_DEGREE, TILES_PER_DEGREE, Cell
from geoat_edge.maps.osm_pairs import SMALLEST_SIDE_M
from geoat_edge.maps.tile import STEPS, Tile

MAX_AREA_TILES = 1_000_000  # 20° by 20°


class _Shapes(NamedTuple):
    """Points, lines and polygons, never collections, each with the index of one pair."""

    geometry: np.ndarray
    pair: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, geometry: np.ndarray, pair: np.ndarray) -> "_Shapes":
        while (shapely.get_type_id(geometry) >= shapely.GeometryType.MULTIPOINT).any():
            geometry, source = shapely.get_parts(geometry, return_index=True)
            pair = pair[source]
        return cls(geometry, pair, shapely.bounds(geometry)).where(~shapely.is_empty(geometry))

    def where(self, mask: np.ndarray | np.bool) -> "_Shapes":
        return _Shapes(*(column[mask] for column in self))

    def plus(self, other: "_Shapes") -> "_Shapes":
        return _Shapes(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))

    @property
    def is_area(self) -> np.ndarray:
        return shapely.get_type_id(self.geometry) == shapely.GeometryType.POLYGON


class Lines(NamedTuple):
    """Points and lines that each lie within one tile and enclose nothing, so that they need no geometry."""

    cells: np.ndarray  # a row and a column for each line
    counts: np.ndarray
    vertices: np.ndarray  # `counts` for each line in turn, as a tile holds them
    pairs: list[str]
    features: int

    @classmethod
    def picked(
        cls,
        points: np.ndarray,
        starts: np.ndarray,
        counts: np.ndarray,
        pair: np.ndarray,
        pairs: list[str],
        features: int,
    ) -> "Lines":
        """Each line is `counts` of `points` from `starts` on, and has the index of one pair."""
        corners = np.floor(points[starts] * TILES_PER_DEGREE)
        shape = np.repeat(np.arange(len(counts)), counts)
        vertices = _steps(
            points.take(_spans(starts, counts), axis=0), shape, pair, corners.take(shape, axis=0)
        )
        return cls(corners[:, ::-1].astype(int), counts, vertices, pairs, features)


def need_no_cutting(lows: np.ndarray, highs: np.ndarray, is_closed: np.ndarray | bool) -> np.ndarray:
    """Which shapes may be Lines, from the corners of their bounds. One that touches a border may not."""
    inside = np.floor(lows * TILES_PER_DEGREE - 1e-9) == np.floor(highs * TILES_PER_DEGREE + 1e-9)
    return inside[:, 0] & inside[:, 1] & ~(_can_enclose(lows, highs) & is_closed)


def sort_lines(batch: Sequence[Lines], limits: tuple[Cell, Cell] | None) -> Iterator[tuple[Cell, Tile]]:
    """As `cut` does for features."""
    if not any(len(lines.counts) for lines in batch):
        return
    pairs = sorted({pair for lines in batch for pair in lines.pairs})
    index_of = {pair: index for index, pair in enumerate(pairs)}
    for lines in batch:
        code = lines.vertices[2]
        code[:] = np.array([index_of[pair] for pair in lines.pairs], int)[code >> 1] * 2 + (code & 1)
    cells, counts = np.vstack([lines.cells for lines in batch]), np.hstack([lines.counts for lines in batch])
    vertices, starts = np.hstack([lines.vertices for lines in batch]), counts.cumsum() - counts
    key = cells[:, 0] << 32 | cells[:, 1] & 0xFFFFFFFF
    order = key.argsort(kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(key[order])) + 1):
        cell = Cell(*cells[members[0]].tolist())
        if limits and not all(low <= at <= high for at, low, high in zip(cell, *limits, strict=True)):
            continue
        outlines = vertices.take(_spans(starts[members], counts[members]), axis=1)
        is_used = np.bincount(pair := outlines[2] >> 1) > 0
        outlines[2] = (is_used.cumsum() - 1)[pair] * 2 + (outlines[2] & 1)
        yield (
            cell,
            Tile.of([pairs[at] for at in np.flatnonzero(is_used).tolist()], outlines, np.empty((3, 0))),
        )


def cut(features: Sequence[Feature], limits: tuple[Cell, Cell] | None = None) -> Iterator[tuple[Cell, Tile]]:
    """The tiles that the features touch, from the south-west to the north-east cell of `limits` if given."""
    pairs = sorted({pair for feature in features for pair in (*feature.pairs, *feature.area_pairs)})
    shapes = _shapes(features, {pair: index for index, pair in enumerate(pairs)})
    if not len(shapes.geometry):
        return
    west, south = shapes.bounds[:, :2].min(axis=0)
    east, north = shapes.bounds[:, 2:].max(axis=0)
    first, last = Cell.at(south, west), Cell.at(north, east)
    if limits:
        first, last = Cell(*map(max, first, limits[0])), Cell(*map(min, last, limits[1]))
    if first.row > last.row or first.column > last.column:
        return
    shapes = _clip(shapes, first, last)
    if shapely.area(shapes.geometry).max(initial=0) * TILES_PER_DEGREE**2 > MAX_AREA_TILES:
        raise InputError("the map holds an area larger than 20° by 20°; cut a smaller extract")
    for cell, part in _halve(shapes, first, last):
        yield cell, _tile(part, cell, pairs)


def _shapes(features: Sequence[Feature], index_of: dict[str, int]) -> _Shapes:
    def with_pairs(geometry: np.ndarray, pair_lists: list[Sequence[str]]) -> _Shapes:
        repeated = np.repeat(geometry, np.array([len(pairs) for pairs in pair_lists], int))
        return _Shapes.of(repeated, np.array([index_of[pair] for pairs in pair_lists for pair in pairs], int))

    outlines = shapely.from_wkb(np.array([feature.shape for feature in features], object))
    bounds = shapely.bounds(outlines)
    can_enclose = _can_enclose(bounds[:, :2], bounds[:, 2:])
    large = [index for index in np.flatnonzero(can_enclose).tolist() if features[index].area_pairs]
    areas = shapely.make_valid(shapely.build_area(shapely.node(outlines[large])))
    fills = with_pairs(areas, [features[index].area_pairs for index in large])
    return with_pairs(outlines, [feature.pairs for feature in features]).plus(fills.where(fills.is_area))


def _can_enclose(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    return np.minimum(*(highs - lows).T) * METRES_PER_DEGREE >= SMALLEST_SIDE_M


def _halve(shapes: _Shapes, first: Cell, last: Cell) -> Iterator[tuple[Cell, _Shapes]]:
    """Halving keeps a shape that spans thousands of tiles from being clipped whole for each."""
    if not len(shapes.geometry):
        return
    if first == last:
        yield first, shapes
        return
    if last.row - first.row > last.column - first.column:
        middle = (first.row + last.row) // 2
        halves = (first, Cell(middle, last.column)), (Cell(middle + 1, first.column), last)
    else:
        middle = (first.column + last.column) // 2
        halves = (first, Cell(last.row, middle)), (Cell(first.row, middle + 1), last)
    for half in halves:
        yield from _halve(_clip(shapes, *half), *half)


def _clip(shapes: _Shapes, first: Cell, last: Cell) -> _Shapes:
    low, high = first.box[:2], last.box[2:]
    lows, highs = shapes.bounds[:, :2], shapes.bounds[:, 2:]
    within = ((lows >= low) & (highs <= high)).all(axis=1)
    crossing = shapes.where(((highs >= low) & (lows <= high)).all(axis=1) & ~within)
    clipped = shapely.intersection(crossing.geometry, shapely.box(*low, *high))
    pieces = _Shapes.of(clipped, np.arange(len(clipped)))
    # An area that only touches the border leaves a line there, which is no outline.
    pieces = pieces.where(pieces.is_area == crossing.is_area[pieces.pair])
    return shapes.where(within).plus(pieces._replace(pair=crossing.pair[pieces.pair]))


def _tile(shapes: _Shapes, cell: Cell, pairs: list[str]) -> Tile:
    used, pair = np.unique(shapes.pair, return_inverse=True)
    is_area = shapes.is_area
    # Normalising turns holes against their outer ring, so that their windings cancel.
    rings, area = shapely.get_rings(shapely.normalize(shapes.geometry[is_area]), return_index=True)
    return Tile.of(
        [pairs[index] for index in used],
        _vertices(shapes.geometry[~is_area], pair[~is_area], cell),
        _vertices(rings, pair[is_area][area], cell),
    )


def _vertices(geometry: np.ndarray, pair: np.ndarray, cell: Cell) -> np.ndarray:
    points, shape = shapely.get_coordinates(geometry, return_index=True)
    return _steps(points, shape, pair, np.array([cell.column, cell.row]))


def _steps(points: np.ndarray, shape: np.ndarray, pair: np.ndarray, corner: np.ndarray) -> np.ndarray:
    """Vertices as a tile holds them. `shape` has the index of each point's line, and `pair` of its pair."""
    vertices = np.empty((3, len(points)), np.int32)
    vertices[:2] = np.rint((points * TILES_PER_DEGREE - corner) * STEPS).clip(0, STEPS).T
    vertices[2] = pair[shape] * 2 + (np.diff(shape, append=-1) == 0)
    return vertices


def _spans(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts` indexes from each of `starts` on."""
    return np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)

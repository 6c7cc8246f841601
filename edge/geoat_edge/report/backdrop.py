"""Streets, rails and shores from a map pack, drawn behind the nodes so that the page needs no tile server."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from geoat_edge.maps.grid import (
    METRES_PER_DEGREE,
    TILES_PER_DEGREE,
    Cell,
    cells_under,
    longitude_step,
    square,
)
from geoat_edge.maps.pack import Pack
from geoat_edge.maps.tile import STEPS, Tile

# The most useful first, since later ones are dropped once the page holds enough points.
_LAYERS = {
    "main": re.compile("highway=(motorway|trunk|primary|secondary|tertiary)"),
    "water": re.compile("natural=(coastline|water)|waterway=(river|canal)"),
    "rail": re.compile("railway=(rail|tram|light_rail)"),
    "street": re.compile("highway=(residential|unclassified|living_street|pedestrian)"),
}
_MAX_POINTS = 40_000
_MAX_SIDE_M = 100_000
_PIXELS = 2000


def backdrop(pack: Pack, places: Sequence[tuple[float, float]]) -> dict[str, Any] | None:
    """Each layer as one line with breaks. None if the map has nothing there, or the places span a region."""
    if not len(places):
        return None
    lats, lons = np.transpose(places)
    steps = longitude_step(lons[0], lons)
    lat, lon = (lats.min() + lats.max()) / 2, lons[0] + (np.min(steps) + np.max(steps)) / 2
    side_m = 1000 + 2 * METRES_PER_DEGREE * max(np.ptp(lats), np.ptp(steps) * np.cos(np.radians(lat)))
    if side_m > _MAX_SIDE_M:
        return None
    lines: dict[str, list[np.ndarray]] = {name: [] for name in _LAYERS}
    for cell in cells_under(square(float(lat), float(lon), float(side_m))):
        tile = pack.tile(cell)
        for name, pattern in _LAYERS.items():
            lines[name].append(_lines(tile, cell, pattern))

    layers, room = {}, _MAX_POINTS
    for name, parts in lines.items():
        joined = shapely.line_merge(shapely.multilinestrings(np.concatenate(parts)))
        simple = shapely.simplify(shapely.get_parts(joined), side_m / METRES_PER_DEGREE / _PIXELS)
        points, line_of = shapely.get_coordinates(simple, return_index=True)
        points = np.insert(points, np.flatnonzero(np.diff(line_of)) + 1, np.nan, axis=0)
        if 0 < len(points) <= room:
            east, north = np.where(np.isnan(points), np.array(None), points.round(5)).T.tolist()
            layers[name] = {"lon": east, "lat": north}
            room -= len(points)
    return layers or None


def _lines(tile: Tile, cell: Cell, pattern: re.Pattern[str]) -> np.ndarray:
    """The tile's segments whose tag matches, in degrees."""
    x, y, code = tile.outlines
    wanted = [index for index, pair in enumerate(tile.pairs) if pattern.fullmatch(pair)]
    starts = np.flatnonzero(np.isin(code >> 1, wanted) & (code & 1 == 1))
    points = (np.column_stack([x, y]) / STEPS + (cell.column, cell.row)) / TILES_PER_DEGREE
    return shapely.linestrings(np.stack([points[starts], points[starts + 1]], axis=1))

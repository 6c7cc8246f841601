"""The fixed grid of 0.02° tiles that maps are cut into, and the square around a position."""

import math
from typing import NamedTuple

TILES_PER_DEGREE = 50
METRES_PER_DEGREE = 111_320
MAX_LATITUDE = 85  # nearer the poles, a square spans hundreds of tiles
_COLUMNS = 360 * TILES_PER_DEGREE


class Box(NamedTuple):
    west: float
    south: float
    east: float
    north: float

    def holds(self, lat: float, lon: float) -> bool:
        return self.south <= lat <= self.north and self.west <= lon <= self.east


class Cell(NamedTuple):
    """A tile's place in the grid, counted from 0° N, 0° E."""

    row: int
    column: int

    @classmethod
    def at(cls, lat: float, lon: float) -> "Cell":
        return cls(math.floor(lat * TILES_PER_DEGREE), math.floor(lon * TILES_PER_DEGREE))

    @property
    def box(self) -> Box:
        edges = self.column, self.row, self.column + 1, self.row + 1
        return Box(*(edge / TILES_PER_DEGREE for edge in edges))


def square(lat: float, lon: float, side_m: float) -> Box:
    """Its longitudes run past ±180° where it crosses the antimeridian."""
    half_height = side_m / 2 / METRES_PER_DEGREE
    half_width = half_height / math.cos(math.radians(lat))
    return Box(lon - half_width, lat - half_height, lon + half_width, lat + half_height)


def cells_under(box: Box) -> dict[Cell, Box]:
    """Each cell that the box meets, with the box measured in tiles from that cell's south-west corner."""
    west, south, east, north = (edge * TILES_PER_DEGREE for edge in box)
    return {
        Cell(row, (column + _COLUMNS // 2) % _COLUMNS - _COLUMNS // 2): Box(
            west - column, south - row, east - column, north - row
        )
        for row in range(math.floor(south), math.floor(north) + 1)
        for column in range(math.floor(west), math.floor(east) + 1)
    }


def longitude_step(start: float, end: float) -> float:
    """Degrees east from `start` to `end`, the short way round."""
    return (end - start + 180) % 360 - 180


def distance_m(start: tuple[float, float], end: tuple[float, float]) -> float:
    """Between two nearby (lat, lon) pairs."""
    east = longitude_step(start[1], end[1]) * math.cos(math.radians(start[0]))
    return math.hypot(end[0] - start[0], east) * METRES_PER_DEGREE

"""One tile of a map: its stored form, and the rule for which of its pairs count in a square."""

import json
import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geoat_edge.core.errors import InputError
from geoat_edge.maps.grid import Box

STEPS = 65535  # across a tile, so a vertex lies within 2 cm of its true place
MAX_PAIRS = 32768
_SIZES = struct.Struct("<III")
_CHECKSUM = struct.Struct("<I")
_UINT16 = np.dtype("<u2")


@dataclass(frozen=True, eq=False)
class Tile:
    """`outlines` holds points, lines and the edges of areas; `fills` holds areas as oriented rings.

    Each is three rows with a column per vertex: x, y, and a code. The code is twice the index in `pairs`,
    plus one if a line runs on to the next vertex.
    """

    pairs: Sequence[str]
    outlines: np.ndarray
    fills: np.ndarray

    @classmethod
    def of(cls, pairs: Sequence[str], outlines: np.ndarray, fills: np.ndarray) -> "Tile":
        if len(pairs) > MAX_PAIRS:
            raise InputError(f"one tile of the map has more than {MAX_PAIRS} different tags")
        return cls(pairs, outlines.astype(_UINT16), fills.astype(_UINT16))

    @classmethod
    def merged(cls, tiles: Sequence["Tile"]) -> "Tile":
        pairs = sorted({pair for tile in tiles for pair in tile.pairs})
        index_of = {pair: index for index, pair in enumerate(pairs)}
        outlines, fills = [np.empty((3, 0), int)], [np.empty((3, 0), int)]
        for tile in tiles:
            new_index = np.array([index_of[pair] for pair in tile.pairs], int)
            for (x, y, code), parts in ((tile.outlines, outlines), (tile.fills, fills)):
                parts.append(np.stack([x, y, new_index[code >> 1] * 2 + (code & 1)]))
        return cls.of(pairs, np.hstack(outlines), np.hstack(fills))

    def encode(self) -> bytes:
        names = json.dumps(list(self.pairs)).encode()
        sizes = _SIZES.pack(self.outlines.shape[1], self.fills.shape[1], len(names))
        body = b"".join([sizes, self.outlines.tobytes(), self.fills.tobytes(), names])
        return body + _CHECKSUM.pack(zlib.crc32(body))

    @classmethod
    def decode(cls, data: bytes) -> "Tile":
        """Raises ValueError if the bytes are damaged."""
        body, checksum = memoryview(data)[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
        if len(body) < _SIZES.size or checksum != _CHECKSUM.pack(zlib.crc32(body)):
            raise ValueError("a tile fails its checksum")
        outlines, fills, names = _SIZES.unpack_from(body)
        vertices = np.frombuffer(body, _UINT16, 3 * (outlines + fills), _SIZES.size)
        return cls(
            json.loads(bytes(body[-names:])),
            vertices[: 3 * outlines].reshape(3, outlines),
            vertices[3 * outlines :].reshape(3, fills),
        )

    def pairs_in(self, box: Box, enclosing: bool) -> list[str]:
        """The box is measured in tiles from the south-west corner, and may reach past this tile."""
        part = Box(*(min(max(edge, 0.0), 1.0) * STEPS for edge in box))
        found = np.zeros(len(self.pairs), bool)
        found[_meeting(self.outlines, part)] = True
        if enclosing:
            # An area whose edge misses the box holds all of it or none, so one point decides.
            found |= _winding(self.fills, part.west, part.south, len(self.pairs)) != 0
        return [self.pairs[index] for index in np.flatnonzero(found).tolist()]


def _meeting(vertices: np.ndarray, box: Box) -> np.ndarray:
    """Pair indexes of the vertices inside the box, and of the lines that cross it."""
    x, y, code = vertices
    beyond = (x < math.ceil(box.west)).view(np.uint8)
    for bit, side in ((2, x > int(box.east)), (4, y < math.ceil(box.south)), (8, y > int(box.north))):
        beyond |= side.view(np.uint8) * bit
    inside = beyond == 0
    # A line can cross only if its ends are not beyond the same side, and does if it parts the corners.
    starts = np.flatnonzero(((beyond[:-1] & beyond[1:]) == 0) & ~inside[:-1])
    starts = starts[code[starts] & 1 == 1]
    corners_x = np.array([[box.west], [box.west], [box.east], [box.east]])
    corners_y = np.array([[box.south], [box.north], [box.south], [box.north]])
    sides = _side(vertices, starts, corners_x, corners_y)
    crossing = starts[(sides.min(axis=0) <= 0) & (sides.max(axis=0) >= 0)]
    return np.concatenate([code[inside], code[crossing]]) >> 1


def _winding(vertices: np.ndarray, x: float, y: float, pair_count: int) -> np.ndarray:
    """For each pair, how many times its rings wind around the point."""
    # Half a step in, so that the point is never level with a vertex or on the tile's border.
    x, y = (min(int(value), STEPS - 1) + 0.5 for value in (x, y))
    above, code = vertices[1] > int(y), vertices[2]
    starts = np.flatnonzero(above[:-1] != above[1:])
    starts = starts[code[starts] & 1 == 1]
    direction = np.where(above[starts], -1, 1)
    to_the_east = _side(vertices, starts, x, y) * direction > 0
    return np.bincount(code[starts] >> 1, direction * to_the_east, pair_count)


def _side(
    vertices: np.ndarray, starts: np.ndarray, x: np.ndarray | float, y: np.ndarray | float
) -> np.ndarray:
    """Positive where the point lies to the left of the line from a vertex to the next."""
    (x0, y0), (x1, y1) = vertices[:2, starts].astype(float), vertices[:2, starts + 1].astype(float)
    return (x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)

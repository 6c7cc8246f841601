"""The table of OSM pairs, and the pooling of its rows into a context (GSC) vector."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from geoat_edge.maps.osm_pairs import canonical

Pooling = Literal["mean", "max"]


class PairTable:
    def __init__(self, pairs: Sequence[str], rows: np.ndarray, unknown: np.ndarray, pooling: Pooling) -> None:
        """`unknown` is the vector that the model reads as "go by sound alone"."""
        self.pairs = [canonical(pair) for pair in pairs]
        self.rows = np.asarray(rows, dtype=np.float32)
        self.unknown = np.asarray(unknown, dtype=np.float32)
        self.pooling = pooling
        self._row_of = {pair: row for row, pair in enumerate(self.pairs)}

    def vector(self, pairs: Iterable[str]) -> np.ndarray:
        """The pooled rows of the distinct pairs, or `unknown` if the table has none of them."""
        found = sorted({self._row_of[pair] for pair in map(canonical, pairs) if pair in self._row_of})
        if not found:
            return self.unknown
        rows = self.rows[found]
        return rows.mean(axis=0) if self.pooling == "mean" else rows.max(axis=0)

    def missing(self, pairs: Iterable[str]) -> set[str]:
        return set(map(canonical, pairs)) - self._row_of.keys()

    def save(self, path: Path) -> None:
        # NUL-separated UTF-8, since a string array would pad every pair to the longest.
        names = "\0".join(self.pairs).encode()
        with path.open("wb") as file:
            np.savez(file, tags=np.frombuffer(names, np.uint8), rows=self.rows, unknown=self.unknown)

    @classmethod
    def load(cls, path: Path, pooling: Pooling) -> "PairTable":
        with np.load(path) as arrays:
            names = arrays["tags"].tobytes().decode()
            return cls(names.split("\0") if names else [], arrays["rows"], arrays["unknown"], pooling)

"""Arrays that are costly to compute, kept on disk so that neither a later run nor memory pays for them."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.progress import progress_bar


class ArrayCache:
    """Float32 arrays by key. `recipe` is everything, besides the key, that their values depend on."""

    def __init__(self, folder: Path, kind: str, recipe: object) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        name = hashlib.sha256(repr((version("geoat"), recipe)).encode()).hexdigest()[:16]
        self.path = folder / f"{kind}-{name}.sqlite"
        with self._explained():
            self._db = sqlite3.connect(self.path, timeout=600)
            self._db.execute("CREATE TABLE IF NOT EXISTS arrays (key TEXT PRIMARY KEY, value BLOB)")

    def fill(
        self, keys: Sequence[str], compute: Callable[[list[str]], np.ndarray], batch: int, description: str
    ) -> None:
        """Compute what is missing, a batch at a time. An interrupted call keeps what it finished."""
        with self._explained():
            present = {key for (key,) in self._db.execute("SELECT key FROM arrays")}
            missing = [key for key in dict.fromkeys(keys) if key not in present]
            with progress_bar(bool(missing)) as progress:
                for start in progress.track(range(0, len(missing), batch), description=description):
                    chunk = missing[start : start + batch]
                    values = [array.astype(np.float32).tobytes() for array in compute(chunk)]
                    with self._db:
                        self._db.executemany(
                            "REPLACE INTO arrays VALUES (?, ?)", zip(chunk, values, strict=True)
                        )

    def read(self, keys: Sequence[str]) -> np.ndarray:
        """One flat row a key."""
        with self._explained():
            rows = [
                self._db.execute("SELECT value FROM arrays WHERE key = ?", (key,)).fetchone()[0]
                for key in keys
            ]
        return np.frombuffer(bytearray().join(rows), np.float32).reshape(len(keys), -1)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise ServiceError(
                f"the cache {self.path} failed: {error}; delete it, or move it with --cache-dir"
            ) from None

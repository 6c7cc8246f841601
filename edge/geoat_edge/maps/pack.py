"""A map pack: the tiles of an extract in one SQLite file, read a tile at a time."""

import contextlib
import json
import sqlite3
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from geoat_edge.core.errors import InputError
from geoat_edge.maps.grid import Box, Cell
from geoat_edge.maps.tile import Tile

APPLICATION_ID = int.from_bytes(b"GATM", "big")
VERSION = 1
SUFFIX = ".geoatmap"
SCHEMA = f"""
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    CREATE TABLE about (json TEXT NOT NULL);
    CREATE TABLE tags (tag TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE tiles (row INTEGER, col INTEGER, tile BLOB NOT NULL, PRIMARY KEY (row, col));
"""
TILES_IN_MEMORY = 9
_EMPTY = Tile.merged([])


def is_pack(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            header = file.read(72)
    except OSError as error:
        raise InputError(f"cannot read the map {path}: {error.strerror}") from None
    return header.startswith(b"SQLite format 3\0") and header[68:] == APPLICATION_ID.to_bytes(4, "big")


class Pack:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            address = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
            self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
        self.close = weakref.finalize(self, self._database.close)
        self.about = self._read_about()
        self.bounds = Box(*self.about["bounds"]) if self.about["bounds"] else None
        self._recent: dict[Cell, Tile] = {}

    def tile(self, cell: Cell) -> Tile:
        tile = self._recent.pop(cell) if cell in self._recent else self._read_tile(cell)
        self._recent[cell] = tile
        if len(self._recent) > TILES_IN_MEMORY:
            del self._recent[next(iter(self._recent))]
        return tile

    def pairs(self) -> list[str]:
        with self._reading():
            return [pair for (pair,) in self._database.execute("SELECT tag FROM tags ORDER BY tag")]

    def check(self) -> None:
        """Raises InputError if any tile is damaged."""
        with self._reading():
            for (data,) in self._database.execute("SELECT tile FROM tiles"):
                Tile.decode(data)

    def _read_tile(self, cell: Cell) -> Tile:
        with self._reading():
            row = self._database.execute("SELECT tile FROM tiles WHERE row = ? AND col = ?", cell).fetchone()
            return Tile.decode(row[0]) if row else _EMPTY

    def _read_about(self) -> dict[str, Any]:
        with self._reading():
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise InputError(
                    f"{self.path} is a map pack of version {version}, and this release reads up to "
                    f"{VERSION}; upgrade geoat, or build the pack with this release"
                )
            ((about,),) = self._database.execute("SELECT json FROM about")
            return json.loads(about)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, ValueError, TypeError) as error:
            raise InputError(
                f"the map pack {self.path} is damaged ({error}); copy or build it again"
            ) from None

"""Tiles from Overpass, a file each, so that damage costs one tile and processes can share the folder."""

import contextlib
import logging
import os
import threading
import time
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.files import write_atomically
from geoat_edge.maps.grid import Cell
from geoat_edge.maps.settings import MapSettings
from geoat_edge.maps.tile import Tile

log = logging.getLogger(__name__)

FOLDER = "overpass-1"  # the number is the format's version, so releases never read each other's tiles
MEMORY_BYTES = 8_000_000
_ALWAYS_IN_MEMORY = 16  # tiles; more than lie under a square and the margin fetched around it
_BLOCK_BYTES = 4096


class Cached(NamedTuple):
    tile: Tile
    fetched: float
    size: int


class TileCache:
    """Never raises: while the disk fails, the latest tiles live in memory alone."""

    def __init__(self, settings: MapSettings, faults: FaultRegister) -> None:
        self._faults = faults
        self._settings = settings
        self._folder = settings.state_dir / FOLDER
        self._memory: OrderedDict[Cell, Cached] = OrderedDict()
        self._unsaved: set[Cell] = set()
        self._lock = threading.Lock()

    def get(self, cell: Cell) -> Cached | None:
        with self._lock:
            held = self._memory.get(cell)
        if held is None or self.is_stale(held):
            held = self._read(cell, held)
        if held:
            self._hold(cell, held)
        return held

    def is_stale(self, cached: Cached) -> bool:
        # A date far ahead comes from a wrong clock, and would otherwise never expire.
        return abs(time.time() - cached.fetched) > self._settings.map_cache_days * 86400

    def put(self, cell: Cell, tile: Tile) -> None:
        self._unsaved.add(cell)
        self._hold(cell, Cached(tile, time.time(), len(tile.encode())))
        self.save()

    def save(self) -> None:
        """Writes the tiles that are not yet on disk."""
        with self._lock:
            waiting = {cell: held for cell, held in self._memory.items() if cell in self._unsaved}
        self._unsaved = set(waiting)
        try:
            for cell, held in waiting.items():
                self._write(cell, held)
                self._unsaved.discard(cell)
            self._faults.set("map.cache", None)
        except OSError as error:
            self._faults.set(
                "map.cache",
                f"the map cache {self._folder} cannot be written ({error.strerror}); tiles stay in memory",
            )

    def folder(self) -> Path:
        self._settings.state_path(FOLDER).mkdir(mode=0o700, exist_ok=True)
        return self._folder

    def _path(self, cell: Cell) -> Path:
        return self._folder / f"{cell.box.south:.2f}_{cell.box.west:.2f}.tile"

    def _hold(self, cell: Cell, cached: Cached) -> None:
        with self._lock:
            is_new = self._memory.get(cell) is not cached
            self._memory[cell] = cached
            self._memory.move_to_end(cell)
            if is_new:
                size = sum(held.size + _BLOCK_BYTES for held in self._memory.values())
                while size > MEMORY_BYTES and len(self._memory) > _ALWAYS_IN_MEMORY:
                    size -= self._memory.popitem(last=False)[1].size + _BLOCK_BYTES

    def _read(self, cell: Cell, held: Cached | None) -> Cached | None:
        """The file's tile if it is newer than `held`, as when another process has fetched it."""
        path = self._path(cell)
        try:
            fetched = path.stat().st_mtime
            if held and fetched <= held.fetched:
                return held
            data = path.read_bytes()
            return Cached(Tile.decode(data), fetched, len(data))
        except OSError:
            return held
        except ValueError:
            with contextlib.suppress(OSError):
                path.replace(path.with_suffix(".corrupt"))
                log.warning("a damaged tile was set aside in %s", self._folder)
            return held

    def _write(self, cell: Cell, cached: Cached) -> None:
        self.folder()
        self._make_room(cached.size)
        path = self._path(cell)
        write_atomically(path, cached.tile.encode())
        path.chmod(0o600)
        os.utime(path, (cached.fetched, cached.fetched))

    def _make_room(self, size: int) -> None:
        """Removes the files that were fetched longest ago."""
        files = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                if entry.name.endswith((".tile", ".corrupt", ".partial")):
                    files.append((entry.stat().st_mtime, _on_disk(entry.stat().st_size), entry.path))
        excess = sum(used for _, used, _ in files) + _on_disk(size) - self._settings.map_cache_mb * 1e6
        for _, used, path in sorted(files):
            if excess <= 0:
                break
            Path(path).unlink(missing_ok=True)
            excess -= used


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES

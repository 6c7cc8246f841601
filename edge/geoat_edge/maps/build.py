"""Builds a map pack from an extract, holding only a batch of features in memory."""

import contextlib
import gc
import json
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

from geoat_edge.core.errors import InputError
from geoat_edge.core.files import atomic
from geoat_edge.maps.cutting import Lines, cut, sort_lines
from geoat_edge.maps.extract import Extract
from geoat_edge.maps.features import Feature
from geoat_edge.maps.grid import MAX_LATITUDE, Box, Cell, square
from geoat_edge.maps.osm_pairs import LARGEST_SIDE_M, OSM_KEYS
from geoat_edge.maps.pack import SCHEMA
from geoat_edge.maps.tile import Tile

BATCH_BYTES = 8_000_000
ATTRIBUTION = "© OpenStreetMap contributors, ODbL 1.0"


def build_pack(source: Path, target: Path, on_progress: Callable[[int], None] = lambda _: None) -> None:
    """Writes `target` whole or not at all. A failing disk raises OSError, and a bad extract InputError."""
    with (
        tempfile.TemporaryDirectory(prefix=".building-", dir=target.parent) as folder,
        atomic(target) as draft,
    ):
        gc.disable()  # it would search millions of new objects again and again, and they hold no cycles
        try:
            with contextlib.closing(sqlite3.connect(draft)) as database:
                database.execute("ATTACH ? AS scratch", [str(Path(folder, "pieces"))])
                _fill(database, source, Path(folder), on_progress)
        except sqlite3.Error as error:
            raise OSError(f"cannot write {target}: {error}") from None
        finally:
            gc.enable()


def _fill(
    database: sqlite3.Connection, source: Path, scratch: Path, on_progress: Callable[[int], None]
) -> None:
    database.executescript(f"""
        PRAGMA journal_mode = OFF;
        PRAGMA scratch.synchronous = OFF;
        {SCHEMA}
        CREATE TABLE scratch.pieces (row INTEGER, col INTEGER, tile BLOB);
        CREATE INDEX scratch.by_cell ON pieces (row, col);
    """)
    extract = Extract(source)
    bounds, features, count = extract.bounds(), extract.features(scratch), 0
    limits = _reach(bounds) if bounds else None

    def pieces_of(lines: list[Lines], others: list[Feature]) -> list[tuple[int, int, bytes]]:
        return [
            (*cell, tile.encode()) for cell, tile in chain(sort_lines(lines, limits), cut(others, limits))
        ]

    # shapely lets other threads run, so one batch is cut while the next is read.
    with contextlib.closing(features), ThreadPoolExecutor(1) as cutter:
        pieces = cutter.submit(pieces_of, [], [])
        for lines, others in _batches(features):
            database.executemany("INSERT INTO pieces VALUES (?, ?, ?)", pieces.result())
            pieces = cutter.submit(pieces_of, lines, others)
            count += sum(each.features for each in lines) + len(others)
            on_progress(count)
        database.executemany("INSERT INTO pieces VALUES (?, ?, ?)", pieces.result())
    tiles = 0
    for cell in database.execute("SELECT DISTINCT row, col FROM pieces ORDER BY row, col"):
        rows = database.execute("SELECT tile FROM pieces WHERE row = ? AND col = ?", cell)
        tile = Tile.merged([Tile.decode(data) for (data,) in rows])
        database.execute("INSERT INTO tiles VALUES (?, ?, ?)", (*cell, tile.encode()))
        database.executemany("INSERT OR IGNORE INTO tags VALUES (?)", zip(tile.pairs))
        tiles += 1
    if not tiles:
        raise InputError(f"{source} has no located feature with a key such as {', '.join(OSM_KEYS[:4])}")
    about = {"source": source.name, "bounds": bounds, "features": count, "tiles": tiles, "data": ATTRIBUTION}
    database.execute("INSERT INTO about VALUES (?)", [json.dumps(about)])
    database.commit()


def _batches(features: Iterable[Lines | Feature]) -> Iterator[tuple[list[Lines], list[Feature]]]:
    """Of about the same memory each: shapely takes several times a feature's bytes, and more for each."""
    lines: list[Lines] = []
    others: list[Feature] = []
    size = 0
    for item in features:
        if isinstance(item, Lines):
            lines.append(item)
            size += 3 * item.vertices.nbytes
        else:
            others.append(item)
            size += 8 * len(item.shape) + 1000
        if size >= BATCH_BYTES:
            yield lines, others
            lines, others, size = [], [], 0
    yield lines, others


def _reach(bounds: Box) -> tuple[Cell, Cell]:
    """The corner cells of all that a square centred within the bounds can meet."""
    margin = square(min(max(abs(bounds.south), abs(bounds.north)), MAX_LATITUDE), 0, LARGEST_SIDE_M).east
    return (
        Cell.at(bounds.south - margin, bounds.west - margin),
        Cell.at(bounds.north + margin, bounds.east + margin),
    )

"""Where the Parquet files lie, and the locks that let processes share them."""

import fcntl
import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, timezone
from pathlib import Path

from geoat_edge.analysis import rollups
from geoat_edge.analysis.calendar import DAY_S, LAST_TIME_S, Calendar
from geoat_edge.analysis.database import literal
from geoat_edge.core.errors import InputError
from geoat_edge.core.files import write_atomically
from geoat_hub.store.tables import FORMAT, Table


class Layout:
    """Days are UTC dates in ISO 8601, so they sort as text."""

    def __init__(self, folder: Path, calendar: Calendar) -> None:
        self.folder, self.calendar = folder, calendar
        self.records = folder / "store"
        self.roll_ups = folder / "rollups" / f"{rollups.VERSION}-{calendar.key}"
        self.roll_up_names = tuple(rollups.roll_ups("windows", calendar, 0, 0))
        for needed in (self.records, folder / "tmp", folder / "locks"):
            needed.mkdir(exist_ok=True)
        version = self.records / "FORMAT"
        if not version.exists():
            write_atomically(version, b"%d\n" % FORMAT)
        if version.read_bytes().strip() != b"%d" % FORMAT:
            raise InputError(f"{self.records} is not of format {FORMAT}; upgrade geoat-hub")

    def day_folder(self, table: Table, day: str) -> Path:
        return self.records / table.name / f"day={day}"

    def file(self, table: Table, day: str, part: int) -> Path:
        return self.day_folder(table, day) / f"part-{part:02d}.parquet"

    def files(self, table: Table, days: Iterable[str], nodes: Iterable[str] | None = None) -> list[Path]:
        parts = range(table.parts) if nodes is None else sorted({table.part_of(node) for node in nodes})
        return [file for day in days for part in parts if (file := self.file(table, day, part)).exists()]

    def days(self, table: Table, first: str = "", last: str = "9999") -> list[str]:
        folder = self.records / table.name
        names = os.listdir(folder) if folder.exists() else []  # noqa: PTH208  each query lists a year's days
        return sorted(name[4:] for name in names if name.startswith("day=") and first <= name[4:] <= last)

    def roll_up(self, name: str, day: str) -> Path:
        return self.roll_ups / day / f"{name}.parquet"

    def roll_ups_of_any_calendar(self, day: str) -> list[Path]:
        return list(self.roll_ups.parent.glob(f"*/{day}/*.parquet"))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One writer at a time. Readers go on."""
        with self._locked("writing", fcntl.LOCK_EX):
            yield

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """DuckDB opens a file more than once in a query, so none may change while one runs."""
        with self._locked("queue", fcntl.LOCK_EX), self._locked("files", fcntl.LOCK_EX):
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Not within itself: a writer that waits stops new readers, or it might wait for ever."""
        with self._locked("queue", fcntl.LOCK_EX):
            pass
        with self._locked("files", fcntl.LOCK_SH):
            yield

    @contextmanager
    def _locked(self, name: str, how: int) -> Iterator[None]:
        with (self.folder / "locks" / name).open("ab") as file:
            fcntl.flock(file, how)
            yield


def day_of(seconds: float) -> str:
    return datetime.fromtimestamp(min(max(seconds, 0), LAST_TIME_S), timezone.utc).date().isoformat()


def start_of(day: str) -> int:
    return (date.fromisoformat(day) - date(1970, 1, 1)).days * DAY_S


def parquet(files: Iterable[Path]) -> str:
    names = ", ".join(literal(glob.escape(str(file))) for file in files)
    return f"read_parquet([{names}], hive_partitioning = false)"

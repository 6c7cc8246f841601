"""The records: an inbox in SQLite that takes them at once, and Parquet files into which they move."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import psutil

from geoat_edge.analysis.calendar import DAY_S, Calendar
from geoat_edge.analysis.database import Database as Duck
from geoat_edge.analysis.database import connect
from geoat_edge.core.errors import ServiceError
from geoat_hub.store.database import Database
from geoat_hub.store.layout import Layout, day_of
from geoat_hub.store.reading import Reader, load_messages
from geoat_hub.store.tables import TABLES, WINDOWS, Table
from geoat_hub.store.writing import DayWriter

_MEMORY_MB, _MOST_THREADS = 700, 4
_QUERIES_AT_ONCE = 3
QUERY_LIMIT_S = 60
# An inbox that grows past this is moved early, since each query of its days reads it.
INBOX_ROWS = 100_000
_BYTES_AT_ONCE = 100_000_000


class Store:
    def __init__(self, folder: Path, database: Database, calendar: Calendar) -> None:
        self.layout, self._database = Layout(folder, calendar), database
        self._sweep()
        self._duck = connect(folder / "tmp" / f"{os.getpid()}-{id(self)}", _MEMORY_MB)
        threads = min(len(psutil.Process().cpu_affinity()), _MOST_THREADS) if psutil.LINUX else _MOST_THREADS
        # The cache tells a file's versions apart by their times, which can be equal.
        self._duck.execute(f"SET threads = {threads}; SET enable_external_file_cache = false")
        self._queries = threading.BoundedSemaphore(_QUERIES_AT_ONCE)
        self.moved_at = -float("inf")

    @contextmanager
    def cursor(self) -> Iterator[Duck]:
        try:
            with self._duck.cursor() as db:
                db.execute("SET enable_progress_bar = false")
                yield db
        except (duckdb.IOException, duckdb.InvalidInputException) as error:
            raise ServiceError(str(error).partition("\n")[0]) from None

    @contextmanager
    def reading(self, limit_s: float | None = QUERY_LIMIT_S) -> Iterator[Reader]:
        """No file changes meanwhile, so keep it short, and do not nest it."""
        if not self._queries.acquire(timeout=limit_s):
            raise ServiceError("the hub is busy with other queries; try again")
        done = threading.Event()

        def interrupt(db: Duck) -> None:
            done.wait(limit_s)
            while not done.is_set():  # again and again, since a view is several queries
                db.interrupt()
                done.wait(0.1)

        try:
            with self.layout.reading(), self.cursor() as db:
                (watch := threading.Thread(target=interrupt, args=(db,), daemon=True)).start()
                try:
                    yield Reader(db, self.layout, self._database)
                finally:
                    done.set()
                    watch.join()
        except (duckdb.InterruptException, duckdb.OutOfMemoryException):
            raise ServiceError("the query is too large; choose fewer nodes or a shorter period") from None
        finally:
            self._queries.release()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder on the hub's own disk, since /tmp may be memory."""
        with tempfile.TemporaryDirectory(prefix=f"{os.getpid()}-", dir=self.layout.folder / "tmp") as folder:
            yield Path(folder)

    def waiting(self) -> int:
        return self._database.value("SELECT count(*) FROM inbox")

    def empty_inbox(self, check: Callable[[], None] = lambda: None) -> None:
        """Rows leave the inbox after their file is on disk; after a crash between, the file knows them."""
        newest = self._database.value("SELECT max(number) FROM inbox")
        groups = self._database.rows(
            "SELECT kind, day, max(length(message)) FROM inbox GROUP BY kind, day ORDER BY day DESC"
        )
        failure = None
        for kind, day, longest in groups:
            try:
                while self._move(TABLES[kind], day, newest or 0, _BYTES_AT_ONCE // longest, check):
                    pass
            except ServiceError as error:  # one damaged file must not hold up the other days
                failure = error
        if failure:
            raise failure
        self.moved_at = time.monotonic()

    def _move(self, table: Table, day: str, newest: int, most: int, check: Callable[[], None]) -> bool:
        chosen = "FROM inbox WHERE kind = ? AND day = ? AND number <= ?"
        with self.layout.writing(), self.cursor() as db:
            query = f"SELECT number, message {chosen} ORDER BY number LIMIT ?"
            if not (rows := self._database.rows(query, (table.name, day, newest, most))):
                return False
            load_messages(db, table, [row["message"] for row in rows], "arrived")
            DayWriter(db, self.layout, day).add(table, "arrived", check)
            self._database.write(f"DELETE {chosen}", (table.name, day, rows[-1]["number"]))
        return len(rows) == most

    def add(self, db: Duck, table: Table, rows: str) -> int:
        """Puts a relation's rows straight into the files, and gives the number that were new."""
        added = 0
        for (day,) in db.execute(f"SELECT DISTINCT {table.day_number} FROM {rows} ORDER BY ALL").fetchall():
            its_rows = f"(SELECT * FROM {rows} WHERE {table.between(day * DAY_S, (day + 1) * DAY_S)})"
            with self.layout.writing():
                added += DayWriter(db, self.layout, day_of(day * DAY_S)).add(table, its_rows)
        return added

    def mend_roll_ups(self, check: Callable[[], None] = lambda: None) -> None:
        """Makes those that a crash, an upgrade or another zone left missing. Queries work meanwhile."""
        layout = self.layout
        for day in reversed(layout.days(WINDOWS)):
            if not all(layout.roll_up(name, day).exists() for name in layout.roll_up_names):
                check()
                with layout.writing(), self.cursor() as db:
                    if layout.day_folder(WINDOWS, day).exists():
                        DayWriter(db, layout, day).roll_up_anew()
        for other in set(layout.roll_ups.parent.glob("*")) - {layout.roll_ups}:
            with layout.writing(), layout.replacing():
                shutil.rmtree(other)

    def erase(self, node: str) -> int:
        with self.layout.writing(), self.cursor() as db:
            self._database.write("DELETE FROM inbox WHERE node = ?", (node,))
            self._sweep()
            for draft in list(self.layout.folder.glob("[sr]*/*/*/.*.draft")):
                draft.unlink()
            return sum(
                DayWriter(db, self.layout, day).remove(table, node)
                for table in TABLES.values()
                for day in self.layout.days(table)
            )

    def drop_days_before(self, first_kept: str) -> None:
        layout = self.layout
        old = [folder for folder in layout.roll_ups.parent.glob("*/*") if folder.name < first_kept]
        old += [
            layout.day_folder(table, day)
            for table in TABLES.values()
            for day in layout.days(table)
            if day < first_kept
        ]
        for folder in old:
            with layout.writing(), layout.replacing():
                if folder.exists():
                    shutil.rmtree(folder)

    def _sweep(self) -> None:
        """What killed processes left."""
        for folder in (self.layout.folder / "tmp").iterdir():
            pid = folder.name.partition("-")[0]
            if pid.isdecimal() and not psutil.pid_exists(int(pid)):
                shutil.rmtree(folder, ignore_errors=True)

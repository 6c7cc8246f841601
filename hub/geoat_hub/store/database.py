"""The hub's SQLite file: what changes often, and what must be on disk before it is acknowledged."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from geoat_edge.core.errors import InputError

Sql = sqlite3.Connection
Values = Sequence[Any] | Mapping[str, Any]

_BUSY_LIMIT_S = 60


class Database:
    """For any thread, and beside other processes. Times are seconds since 1970."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._threads = threading.local()
        # Only if it is new: to close the file outside SQLite would drop this process's locks on it.
        if not path.exists():
            path.touch(0o600)  # it holds password hashes

    def migrate(self, owner: str, steps: Sequence[str]) -> None:
        """Runs the statements that this file has not seen. An owner's list only ever grows at its end."""
        if self._steps_done(owner) == len(steps):
            return
        with self.writing() as sql:
            sql.execute("CREATE TABLE IF NOT EXISTS migrations (owner TEXT PRIMARY KEY, steps INTEGER)")
            if (done := self._steps_done(owner)) > len(steps):
                raise InputError(f"{self.path} was written by a newer geoat-hub; upgrade this one")
            for step in steps[done:]:
                sql.execute(step)
            sql.execute("REPLACE INTO migrations VALUES (?, ?)", (owner, len(steps)))

    def rows(self, query: str, values: Values = ()) -> list[sqlite3.Row]:
        return self._connection().execute(query, values).fetchall()

    def value(self, query: str, values: Values = ()) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(query, values)
        return rows[0][0] if rows else None

    def write(self, statement: str, values: Values = ()) -> int:
        """One statement as its own transaction. Gives the number of rows that it changed."""
        with self.writing() as sql:
            return sql.execute(statement, values).rowcount

    @contextmanager
    def writing(self) -> Iterator[Sql]:
        """A transaction, which is on disk when the block ends. Within another, it is undone alone."""
        sql = self._connection()
        nested = sql.in_transaction
        sql.execute("SAVEPOINT nested" if nested else "BEGIN IMMEDIATE")
        try:
            yield sql
            sql.execute("RELEASE nested" if nested else "COMMIT")
        except BaseException:
            if sql.in_transaction:  # a full disk ends it by itself
                for statement in ("ROLLBACK TO nested", "RELEASE nested") if nested else ("ROLLBACK",):
                    sql.execute(statement)
            raise

    def scrub(self) -> None:
        """Deleted rows are overwritten in the file, but live on in its log until that is emptied."""
        self.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def _steps_done(self, owner: str) -> int:
        if not self.value("SELECT 1 FROM sqlite_master WHERE name = 'migrations'"):
            return 0
        return self.value("SELECT steps FROM migrations WHERE owner = ?", (owner,)) or 0

    def _connection(self) -> Sql:
        if not hasattr(self._threads, "sql"):
            sql = sqlite3.connect(self.path, timeout=_BUSY_LIMIT_S, isolation_level=None)
            sql.row_factory = sqlite3.Row
            sql.executescript(
                "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16000000"
            )
            self._threads.sql = sql
        return self._threads.sql

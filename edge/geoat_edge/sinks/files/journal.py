"""The records of an unfinished job, kept beside its output so that the job can resume."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.messages import Record
from geoat_edge.sinks.sink import Findings, Sink

_VERSION = 1
_TABLES = """
CREATE TABLE IF NOT EXISTS job (fingerprint TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS windows (file TEXT, offset_s REAL, record TEXT NOT NULL, UNIQUE (file, offset_s));
"""


def journal_path(output: Path) -> Path:
    return output.with_name(output.name + ".partial")


class Journal(Sink):
    """It is deleted once the job has ended well."""

    wants_scores = True  # a resumed job finds its events again from them

    def __init__(self, path: Path, job: str, overwrite: bool) -> None:
        self._path = path
        with self._errors():
            self._db = sqlite3.connect(path, timeout=0, isolation_level=None)
            try:
                self._claim(job, overwrite)
            except BaseException:
                self._db.close()
                raise

    def take(self, findings: Findings) -> None:
        if record := findings.record:
            with self._errors():
                row = (record.file, record.offset_s, record.model_dump_json())
                self._db.execute("INSERT OR IGNORE INTO windows VALUES (?, ?, ?)", row)

    def records(self) -> Iterator[Record]:
        with self._errors():
            for (text,) in self._db.execute("SELECT record FROM windows ORDER BY rowid"):
                yield Record.model_validate_json(text)

    def __exit__(self, *failure: object) -> None:
        self._db.close()
        if not any(failure):
            self._path.unlink(missing_ok=True)

    def _claim(self, job: str, overwrite: bool) -> None:
        # The exclusive lock keeps a second job out, and lets the log work on network drives.
        self._db.executescript(
            "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL"
        )
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > _VERSION:
            raise InputError(f"{self._path} has format {version}, from a newer geoat; upgrade or delete it")
        self._db.executescript(f"BEGIN IMMEDIATE; {_TABLES} PRAGMA user_version={_VERSION};")
        if self._db.execute("SELECT fingerprint FROM job").fetchone() != (job,):
            if self._db.execute("SELECT 1 FROM windows LIMIT 1").fetchall() and not overwrite:
                raise UsageError(
                    f"{self._path} holds an unfinished job with other recordings or settings; "
                    "repeat that command to finish it, or give --overwrite to start afresh"
                )
            self._db.execute("DELETE FROM windows")
            self._db.execute("DELETE FROM job")
            self._db.execute("INSERT INTO job VALUES (?)", (job,))
        self._db.execute("COMMIT")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if "locked" in str(error):
                raise UsageError(f"another job is writing {self._path}") from None
            raise InputError(f"{self._path}: {error}") from None

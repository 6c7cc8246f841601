"""The outbox's SQLite file. For one thread."""

import contextlib
import os
import secrets
import sqlite3
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from geoat_edge.core.errors import InputError
from geoat_edge.mqtt.checksum import NEVER_MATCHES, checksum, is_intact
from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.priority import PRIORITY_SQL, Priority
from geoat_edge.mqtt.salvage import PAGE_BYTES, readable_messages
from geoat_edge.mqtt.settings import PublishSettings

FORMAT = 2
BEFORE_ALL = -(2**62)
# A bulk message may be a thousand times the size of a record.
READ_BYTES = 1_000_000
# Exclusive locking needs no shared-memory file, which a full disk could not hold. A short log is
# soon overwritten in place, which spares the file system's journal. Small pages let most commits
# touch a single block of the card.
PRAGMAS = f"""
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA page_size = {PAGE_BYTES};
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA wal_autocheckpoint = 300;
PRAGMA journal_size_limit = 1000000;
PRAGMA secure_delete = FAST;
PRAGMA temp_store = MEMORY;
"""
SCHEMA = f"""
BEGIN;
CREATE TABLE messages (
    id INTEGER PRIMARY KEY, running_s REAL NOT NULL, topic TEXT NOT NULL, payload BLOB NOT NULL,
    checksum INTEGER
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
INSERT = "INSERT OR REPLACE INTO messages VALUES (?, ?, ?, ?, ?)"
APPEND = "INSERT INTO messages VALUES (NULL, 0, CAST(? AS TEXT), ?, ?)"
IN_LANE = f"FROM messages WHERE id > ? AND {PRIORITY_SQL} = ? ORDER BY id"
DAMAGED = Outgoing("", b"")
"""What is read in place of a message that fails its checksum."""


class Entry(NamedTuple):
    key: int
    """Counts up from 0 in each process, with no need of the disk. What earlier ones left is negative."""
    message: Outgoing


def is_corruption(error: Exception) -> bool:
    # Other failures have subclasses, and the error's code is only exposed from Python 3.11.
    return type(error) is sqlite3.DatabaseError or str(error).startswith(("Could not decode", "no such"))


class Store:
    """The daemon's outbox, which drops its oldest messages at the limits."""

    FILES = "outbox.sqlite"

    def __init__(self, settings: PublishSettings) -> None:
        self._settings = settings
        self.path = settings.state_dir / self.FILES
        self.count = 0
        self._db: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._first_id = 0
        self._clock_offset_s = 0.0
        self._none_up_to: dict[Priority, int] = {}
        self._usable = self._just_opened = False

    def reopen(self) -> bool:
        """True if the file is another than before, so that keys read earlier mean nothing."""
        self.close()
        self._none_up_to = dict.fromkeys(Priority, BEFORE_ALL)
        self._settings.state_path(self.path.name)
        if not self.path.exists():
            self._inode = None
            self.path.touch(mode=0o600)
        self._db = _connect(self.path) if os.access(self.path, os.W_OK) else _connect_read_only(self.path)
        if _format_of(self._db, self.path) == 0:
            self._db.executescript(SCHEMA)
        inode = self.path.stat().st_ino
        if another := inode != self._inode:
            self._take_stock()
        self._inode, self._usable, self._just_opened = inode, True, True
        return another

    def read(self, priority: Priority, after_key: int, most: int) -> list[Entry]:
        if not self._usable:
            return []
        query, entries, size = f"SELECT id, {_columns(self.db)} {IN_LANE} LIMIT ?", [], 0
        with contextlib.closing(self.db.execute(query, (after_key + self._first_id, priority, most))) as rows:
            for row, running_s, topic, payload, stored in rows:
                intact = is_intact(running_s, topic, payload, stored)
                message = Outgoing(topic.decode(errors="replace"), payload) if intact else DAMAGED
                entries.append(Entry(row - self._first_id, message))
                if (size := size + len(message.payload)) > READ_BYTES:
                    break
        return entries

    def commit(self, add: Collection[Entry], remove: Iterable[int]) -> list[int]:
        """One transaction. Returns the keys that the limits pushed out."""
        if self.path.stat().st_ino != self._inode:
            raise sqlite3.OperationalError("the file was replaced")
        self._give_space_back()
        now = self._running_s()
        with self.db:
            self.db.execute("BEGIN")
            if self._just_opened:
                # Writes a page, so that success means a working disk even with nothing to add.
                self._upgrade()
            gone = self._delete(key + self._first_id for key in remove)
            self.db.executemany(INSERT, (_row(key + self._first_id, now, message) for key, message in add))
            dropped = self._drop_oldest()
            count = self._recount() if self._just_opened else self.count + len(add) - gone - len(dropped)
        self.count, self._just_opened = count, False
        return [row - self._first_id for row in dropped]

    def set_aside(self) -> Path:
        """Rename a corrupt file and its log, before closing could write to them. Returns its final name."""
        aside = self.path.with_name(f"{self.path.name}.unread-{secrets.token_hex(4)}")
        _rename(self.path, aside)
        self.close()
        self.count = 0
        return _once_read(aside)

    def close(self) -> None:
        self._usable = False
        if self._db:
            self._db.close()
            self._db = None

    def finish(self) -> None:
        self.close()

    @property
    def db(self) -> sqlite3.Connection:
        if self._db is None:
            raise sqlite3.OperationalError("it is not open")
        return self._db

    def _upgrade(self) -> None:
        """Within a transaction. It rewrites no row, so a full outbox needs neither time nor room for it."""
        if _format_of(self.db, self.path) == 1:
            self.db.execute("ALTER TABLE messages ADD COLUMN checksum INTEGER")
        self.db.execute(f"PRAGMA user_version = {FORMAT}")

    def _append(self, messages: Iterable[tuple[bytes, bytes, bool]]) -> None:
        """Each with whether it is intact. One that is not stays so, to be counted in its turn."""
        with self.db:
            self.db.execute("BEGIN")
            self._upgrade()
            rows = (
                (topic, payload, checksum(0, topic, payload) if intact else NEVER_MATCHES)
                for topic, payload, intact in messages
            )
            self.db.executemany(APPEND, rows)

    def _salvage(self, path: Path) -> None:
        """The file keeps its name until its messages are safe, so that a power cut only delays this."""
        self._append(
            (topic.encode(), payload, True) for topic, payload in readable_messages(path, _log_of(path))
        )
        _rename(path, _once_read(path))

    def _take_stock(self) -> None:
        for path in self.path.parent.glob(f"{self.FILES}.unread-????????"):
            with contextlib.suppress(sqlite3.OperationalError, OSError):  # on a full disk, at the next start
                self._salvage(path)
        (last_id,) = self.db.execute("SELECT coalesce(max(id), 0) FROM messages").fetchone()
        # A damaged age would expire all the others.
        newest_first = self.db.execute(f"SELECT {_columns(self.db)} FROM messages ORDER BY id DESC")
        with contextlib.closing(newest_first):
            running_s = next((row[0] for row in newest_first if is_intact(*row)), 0.0)
        # Adding keeps this file's keys apart from those of any file before it.
        self._first_id += last_id + 1
        self._clock_offset_s = running_s - time.monotonic()
        self.count = self._recount()

    def _running_s(self) -> float:
        """Age is time that the node has run, since a step of the wall clock must not expire anything."""
        return time.monotonic() + self._clock_offset_s

    def _drop_oldest(self) -> list[int]:
        expiry_s = self._running_s() - self._settings.outbox_days * 86400
        dropped = []
        while oldest := self.db.execute("SELECT id, running_s FROM messages ORDER BY id LIMIT 1").fetchone():
            used_bytes = self._bytes_in("page_count") - self._bytes_in("freelist_count")
            if oldest[1] >= expiry_s and used_bytes <= self._settings.outbox_mb * 1e6:
                break
            dropped.append(oldest[0] if oldest[1] < expiry_s else self._least_wanted())
            self._delete(dropped[-1:])
        return dropped

    def _least_wanted(self) -> int:
        """The oldest row of the lowest priority."""
        searched = self._none_up_to  # spares a full outbox a scan at each commit
        for priority in reversed(Priority):
            if found := self.db.execute(
                f"SELECT id {IN_LANE} LIMIT 1", (searched[priority], priority)
            ).fetchone():
                searched[priority] = found[0] - 1
                return found[0]
            searched[priority] = self.db.execute("SELECT max(id) FROM messages").fetchone()[0]
        return self.db.execute("SELECT min(id) FROM messages").fetchone()[0]

    def _give_space_back(self) -> None:
        if self.count < 100 and self._bytes_in("freelist_count") > 1e6:
            self.db.execute("VACUUM")

    def _delete(self, rows: Iterable[int]) -> int:
        return self.db.executemany("DELETE FROM messages WHERE id = ?", ((row,) for row in rows)).rowcount

    def _recount(self) -> int:
        return self.db.execute("SELECT count(*) FROM messages").fetchone()[0]

    def _bytes_in(self, pages: str) -> int:
        count, size = (self.db.execute(f"PRAGMA {name}").fetchone()[0] for name in (pages, "page_size"))
        return count * size


class ReplayStore(Store):
    """A file for one replay, without limits, which takes over what finished replays have left."""

    FILES = "replay-outbox-*.sqlite"

    def __init__(self, settings: PublishSettings) -> None:
        super().__init__(settings)
        self.path = settings.state_dir / f"replay-outbox-{secrets.token_hex(4)}.sqlite"

    def finish(self) -> None:
        if self._usable and self.count == 0:
            _remove(self.path)
        self.close()

    def _take_stock(self) -> None:
        for path in sorted(set(self.path.parent.glob(self.FILES)) - {self.path}):
            # A file that is locked belongs to a running replay; one that is unusable stays as it is.
            with contextlib.suppress(sqlite3.Error, OSError, InputError):
                try:
                    self._take_over(path)
                except sqlite3.DatabaseError as error:
                    if is_corruption(error):
                        _rename(path, path.with_name(f"{path.name}.unread-{secrets.token_hex(4)}"))
        super()._take_stock()

    def _take_over(self, path: Path) -> None:
        with contextlib.closing(_connect(path, patience_s=0)) as other:
            _format_of(other, path)
            rows = other.execute(f"SELECT {_columns(other)} FROM messages ORDER BY id")
            self._append((row[1] or b"", row[2] or b"", is_intact(*row)) for row in rows)
            _remove(path)

    def _drop_oldest(self) -> list[int]:
        return []


def _row(id: int, running_s: float, message: Outgoing) -> tuple[int, float, str, bytes, int]:
    topic, payload = message.topic, message.payload
    return id, running_s, topic, payload, checksum(running_s, topic.encode(), payload)


def _columns(db: sqlite3.Connection) -> str:
    """As `is_intact` takes them. On a full or read-only disk, a file stays in format 1."""
    stored = "checksum" if db.execute("PRAGMA user_version").fetchone()[0] > 1 else "NULL"
    return f"running_s, CAST(topic AS BLOB), CAST(payload AS BLOB), {stored}"


def _connect(path: Path, patience_s: float = 1) -> sqlite3.Connection:
    db = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode=rw", timeout=patience_s, isolation_level=None, uri=True
    )
    try:
        db.executescript(PRAGMAS)
    except sqlite3.Error:
        db.close()
        raise
    return db


def _connect_read_only(path: Path) -> sqlite3.Connection:
    # `immutable` would overlook the log, which holds the newest messages after a power cut.
    mode = "mode=ro&vfs=unix-none" if _log_of(path).exists() else "immutable=1"
    db = sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", isolation_level=None, uri=True)
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    return db


def _format_of(db: sqlite3.Connection, path: Path) -> int:
    if (found := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
        raise InputError(
            f"{path.name} has format {found}, from a newer geoat; this one reads format {FORMAT}"
        )
    return found


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _once_read(path: Path) -> Path:
    return path.with_name(path.name.replace(".unread-", ".corrupt-"))


def _rename(path: Path, new: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        _log_of(path).rename(_log_of(new))
    path.rename(new)


def _remove(path: Path) -> None:
    path.unlink()
    _log_of(path).unlink(missing_ok=True)

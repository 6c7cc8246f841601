"""The hub's clips. Each stays on disk as it came, encrypted; what is known of it is in SQLite."""

import hashlib
import json
import sqlite3
import time
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from geoat_edge.analysis.calendar import DAY_S
from geoat_edge.clips.sealing import Clip, ClipNote, unseal
from geoat_edge.core.errors import InputError
from geoat_edge.core.files import write_atomically
from geoat_edge.mqtt.connection import Incoming
from geoat_hub.fleet.keyring import Keyring
from geoat_hub.hub import Hub
from geoat_hub.review import classes

UNLABELLED_DAYS = 30
UNDO_S = 300
MOST_UNLABELLED = 20_000  # of one node: 1.5 GB
_ORPHAN_S = 3600
ORIGINS = {"random": "random", "unsure": "chosen", "alert": "chosen", "imported": "imported"}
Deed = Literal["listened", "labelled", "unlabelled", "deleted", "restored", "exported"]

# Released steps never change; a new one goes at the end.
STEPS = (
    """CREATE TABLE clips (
        number INTEGER PRIMARY KEY AUTOINCREMENT, digest TEXT NOT NULL UNIQUE, node TEXT NOT NULL,
        received REAL NOT NULL, origin TEXT NOT NULL, model TEXT, turn INTEGER NOT NULL DEFAULT (random()),
        labelled REAL, deleted REAL, lent REAL NOT NULL DEFAULT 0, lent_to TEXT, labeller TEXT, heard TEXT,
        unsure TEXT, offered INTEGER, note TEXT NOT NULL)""",
    "CREATE INDEX clips_in_turn ON clips (labelled, turn)",
    "CREATE INDEX clips_counted ON clips (node, origin, deleted, labelled, received)",
    "CREATE INDEX clips_in_the_bin ON clips (deleted) WHERE deleted NOTNULL",
    "CREATE TABLE deleted_clips (digest TEXT PRIMARY KEY, node TEXT NOT NULL)",
    """CREATE TABLE clip_classes (
        number INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, folded TEXT NOT NULL UNIQUE,
        added_by TEXT)""",
    """CREATE TABLE clip_log (
        time REAL NOT NULL, user TEXT NOT NULL, deed TEXT NOT NULL, clip INTEGER NOT NULL, node TEXT)""",
)


def take(hub: Hub, node: str, incoming: Incoming) -> None:
    note = _unseal(hub, node, incoming.payload).note
    if note.why == "imported" or not note.model or note.scores.keys() != note.thresholds.keys():
        raise InputError("a node's clip names its model, and a score and a threshold for each class")
    # A retained one comes again with each connection, even after its time is up or its node is erased.
    if not incoming.retained:
        keep(hub, node, note, incoming.payload)


def is_known(hub: Hub, node: str, clip_id: str) -> bool:
    """Also if it was deleted, so that neither a second delivery nor a second import brings it back."""
    query = "SELECT 1 FROM clips WHERE digest = ?1 UNION SELECT 1 FROM deleted_clips WHERE digest = ?1"
    return bool(hub.database.value(query, (_digest(node, clip_id),)))


def keep(hub: Hub, node: str, note: ClipNote, sealed: bytes) -> None:
    digest = _digest(node, note.id)
    with hub.database.writing() as sql:
        if is_known(hub, node, note.id):
            if note.why == "random":  # both draws took it, and the random one must not lack the hard ones
                row = (note.model_dump_json(), digest)
                sql.execute("UPDATE clips SET origin = 'random', note = ? WHERE digest = ?", row)
            return
        waiting = "SELECT count(*) FROM clips WHERE node = ? AND labelled ISNULL"
        if hub.database.value(waiting, (node,)) >= MOST_UNLABELLED:
            raise InputError(f"{node} has {MOST_UNLABELLED:,} unlabelled clips already")
        classes.offer(sql, note.scores)
        sql.execute(
            "INSERT INTO clips (digest, node, received, origin, model, note) VALUES (?, ?, ?, ?, ?, ?)",
            (digest, node, time.time(), ORIGINS[note.why], note.model, note.model_dump_json()),
        )
        sql.execute("INSERT OR IGNORE INTO nodes (node) VALUES (?)", (node,))  # so that it can be erased
        _folder(hub).mkdir(mode=0o700, exist_ok=True)
        write_atomically(_path(hub, digest), sealed, 0o600)


def open_clip(hub: Hub, row: sqlite3.Row, user: str, deed: Deed) -> Clip:
    """The only way to a clip's sound, and so it is logged."""
    try:
        clip = _unseal(hub, row["node"], _path(hub, row["digest"]).read_bytes())
    except (FileNotFoundError, InputError) as error:
        reason = error if isinstance(error, InputError) else "its file is missing"
        raise InputError(f"clip {row['number']} cannot be opened: {reason}") from None
    write_log(hub, row, user, deed)
    return clip


def write_log(hub: Hub, row: sqlite3.Row, user: str, deed: Deed) -> None:
    entry = (time.time(), user, deed, row["number"], row["node"])
    hub.database.write("INSERT INTO clip_log VALUES (?, ?, ?, ?, ?)", entry)


def note_of(row: sqlite3.Row) -> ClipNote:
    return ClipNote.model_validate_json(row["note"])


def labels_of(row: sqlite3.Row) -> tuple[list[str], list[str]]:
    """What was heard, and what may have been."""
    return json.loads(row["heard"] or "[]"), json.loads(row["unsure"] or "[]")


def expire(hub: Hub, now: float | None = None) -> None:
    """Removes unlabelled clips whose time is up, and deleted ones that can no longer be restored."""
    now = now or time.time()
    days = min(UNLABELLED_DAYS, hub.settings.keep_days or UNLABELLED_DAYS)
    due = {"labelled ISNULL AND received < ?": now - days * DAY_S, "deleted < ?": now - UNDO_S}
    if sum(_remove(hub, condition, value) for condition, value in due.items()):
        hub.database.scrub()


def remove_orphans(hub: Hub) -> None:
    """Files whose row a crash or a full disk has undone."""
    known = {_path(hub, digest) for (digest,) in hub.database.rows("SELECT digest FROM clips")}
    for path in set(_folder(hub).glob("*")) - known:
        if path.exists() and path.stat().st_mtime < time.time() - _ORPHAN_S:
            path.unlink(missing_ok=True)


def erase(hub: Hub, node: str) -> None:
    """The log keeps who listened, but no longer to what."""
    _remove(hub, "node = ?", node)
    with hub.database.writing() as sql:
        sql.execute("DELETE FROM deleted_clips WHERE node = ?", (node,))
        sql.execute("UPDATE clip_log SET node = NULL WHERE node = ?", (node,))


def _remove(hub: Hub, condition: str, value: object) -> int:
    """Files go first, since that needs no free space."""
    if not hub.database.value(f"SELECT 1 FROM clips WHERE {condition} LIMIT 1", (value,)):
        return 0
    with hub.database.writing() as sql:
        for (digest,) in sql.execute(f"SELECT digest FROM clips WHERE {condition}", (value,)).fetchall():
            _path(hub, digest).unlink(missing_ok=True)
        unwanted = f"SELECT digest, node FROM clips WHERE {condition} AND deleted NOTNULL"
        sql.execute(f"REPLACE INTO deleted_clips {unwanted}", (value,))
        return sql.execute(f"DELETE FROM clips WHERE {condition}", (value,)).rowcount


def _unseal(hub: Hub, node: str, payload: bytes) -> Clip:
    def opener(key_id: str) -> X25519PrivateKey | None:
        key = Keyring(hub.folder).named(key_id)
        return key.opener() if key else None

    return unseal(payload, node, opener)


def _digest(node: str, clip_id: str) -> str:
    return hashlib.sha256(f"{node}\n{clip_id}".encode()).hexdigest()[:32]


def _folder(hub: Hub) -> Path:
    return hub.folder / "sealed-clips"


def _path(hub: Hub, digest: str) -> Path:
    return _folder(hub) / f"{digest}.clip"

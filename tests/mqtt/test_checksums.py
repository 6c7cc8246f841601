"""Rows that a card has changed, and outboxes from before rows had checksums."""

import contextlib
import os
import sqlite3

import pytest

from geoat_edge.mqtt.priority import Priority
from geoat_edge.mqtt.salvage import readable_messages
from geoat_edge.mqtt.store import BEFORE_ALL, DAMAGED, ReplayStore, Store
from tests.mqtt.test_salvage import MESSAGES, fill, opened

FEW = MESSAGES[:4]
FORMAT_1 = """
PRAGMA page_size = 1024;
PRAGMA journal_mode = WAL;
CREATE TABLE messages (
    id INTEGER PRIMARY KEY, running_s REAL NOT NULL, topic TEXT NOT NULL, payload BLOB NOT NULL
);
PRAGMA user_version = 1;
"""


def held(store):
    entries = sorted(entry for priority in Priority for entry in store.read(priority, BEFORE_ALL, 1000))
    return [None if message is DAMAGED else (message.topic, message.payload) for _, message in entries]


def change(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def write_format_1(path):
    """As 0.1.0 and 0.2.0 did."""
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.executescript(FORMAT_1)
        db.executemany("INSERT INTO messages VALUES (NULL, 7.5, ?, ?)", FEW)


@pytest.mark.parametrize("kind", [Store, ReplayStore])
@pytest.mark.parametrize(
    "damage",
    [
        "payload = CAST(replace(CAST(payload AS TEXT), '3', '7') AS BLOB)",
        "topic = 'geoat/other/windows'",
        "topic = CAST(x'67ff' AS TEXT)",
        "running_s = 1e300",
        "checksum = checksum + 1",
    ],
)
def test_a_changed_row_costs_no_other_and_is_never_read_as_a_message(tmp_path, kind, damage):
    with opened(tmp_path, kind) as store:
        fill(store, FEW)
    change(store.path, f"UPDATE messages SET {damage} WHERE id = 4")
    assert list(readable_messages(store.path, tmp_path / "no log")) == FEW[:3]
    with opened(tmp_path, kind) as store:
        assert store.commit([], []) == []
        assert held(store) == [*FEW[:3], None]


@pytest.mark.parametrize(("kind", "name"), [(Store, "outbox"), (ReplayStore, "replay-outbox-0")])
def test_format_1_opens_whole_and_takes_new_rows(tmp_path, kind, name):
    write_format_1(tmp_path / f"{name}.sqlite")
    with opened(tmp_path, kind) as store:
        assert held(store) == FEW
        fill(store, MESSAGES[4:6])
    assert change(store.path, "PRAGMA user_version") == [(2,)]
    assert list(readable_messages(store.path, tmp_path / "no log")) == MESSAGES[:6]
    change(store.path, "UPDATE messages SET topic = 'geoat/other/windows' WHERE id = 6")
    with opened(tmp_path, kind) as store:
        assert held(store) == [*MESSAGES[:5], None]


def test_format_1_is_read_from_a_disk_that_cannot_be_written(tmp_path, monkeypatch):
    write_format_1(path := tmp_path / "outbox.sqlite")
    before = path.read_bytes()
    monkeypatch.setattr(os, "access", lambda *_: False)
    with opened(tmp_path) as store:
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            store.commit([], [])
        assert held(store) == FEW
    assert path.read_bytes() == before

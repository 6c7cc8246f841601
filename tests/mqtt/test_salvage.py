"""What can be read of a corrupt outbox."""

import contextlib
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.salvage import readable_messages
from geoat_edge.mqtt.settings import PublishSettings
from geoat_edge.mqtt.store import Entry, ReplayStore, Store

# From a few bytes to several pages.
MESSAGES = [
    ("geoat/pöle/windows", json.dumps({"n": n, "x": "x" * (n * 37 % 2500)}).encode()) for n in range(300)
]


def fill(store, messages=MESSAGES, first=0):
    store.commit([Entry(key, Outgoing(*message)) for key, message in enumerate(messages, first)], [])


def opened(folder, kind=Store):
    store = kind(PublishSettings(state_dir=folder))
    store.reopen()
    return contextlib.closing(store)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    with opened(tmp_path_factory.mktemp("outbox")) as store:
        fill(store)
    return store.path


def test_messages_of_any_size_are_read_also_from_the_log_but_not_those_delivered(tmp_path):
    with opened(tmp_path / "state") as store:
        fill(store)
        store.commit([], range(200))
        fill(store, [binary := ("geoat/pöle/clips", bytes(range(256)) * 40)], 300)
        cut = shutil.copytree(tmp_path / "state", tmp_path / "cut")
    assert list(readable_messages(cut / "outbox.sqlite", cut / "outbox.sqlite-wal")) == [
        *MESSAGES[200:],
        binary,
    ]


@settings(max_examples=40, deadline=None)
@given(st.integers(0, 400_000), st.binary(min_size=1, max_size=16), st.booleans())
def test_any_damage_costs_only_the_messages_near_it(whole, start, junk, cut_short):
    content = bytearray(whole.read_bytes())
    content[start : start + 2048] = (junk * 2048)[:2048]
    (damaged := whole.with_name("damaged")).write_bytes(content[:-1500] if cut_short else content)
    read = list(readable_messages(damaged, whole.with_name("no log")))
    assert all(message in MESSAGES for message in read)
    assert len(read) >= 265 and read == sorted(read, key=MESSAGES.index)


def test_a_power_cut_after_setting_aside_only_delays_the_rescue(tmp_path):
    with opened(tmp_path) as store:
        fill(store)
        store.set_aside()
    for _ in range(2):
        with opened(tmp_path) as store:
            assert store.count == 300


def test_a_replay_rescues_the_corrupt_leftovers_of_another(tmp_path, whole):
    (tmp_path / "replay-outbox-0.sqlite").write_bytes(b"\0" * 1024 + whole.read_bytes()[1024:])
    with opened(tmp_path, ReplayStore) as store:
        assert store.count == 300

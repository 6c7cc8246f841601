import json
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geoat_edge.core.errors import InputError
from geoat_hub import alerts, nodes
from geoat_hub.collector import intake
from geoat_hub.collector.checking import check
from geoat_hub.parts import Part
from geoat_hub.store.reading import load_messages
from geoat_hub.store.tables import TABLES
from tests.hub.support import alert, feed, open_hub
from tests.support.messages import START, event, health, record

MINUTE = timedelta(minutes=1)
# As 0.1.0 sent them.
OLD_WINDOW = b"""{"schema": 1, "id": "pole-17/3f9c2a/412", "node": "pole-17",
 "start": "2027-01-02T08:15:30.000Z", "duration_s": 10.0, "clock": "ntp",
 "position": {"lat": 60.1699, "lon": 24.9384, "source": "gps", "age_s": 0.4}, "context": "fresh",
 "tags": [{"label": "Tram", "score": 0.91}], "flags": [], "model": "starter-1a2b3c4d",
 "level": {"unit": "dBFS", "LAeq": -41.2, "LCeq": -35.1, "LZeq": -33.9, "LAFmax": -33.4,
           "LCpeak": -17.5, "LA10": -38.3, "LA90": -46.8}}"""
OLD_HEALTH = b"""{"schema": 1, "node": "pole-17", "time": "2027-01-02T08:15:30.000Z", "clock": "ntp",
 "version": "0.1.0", "uptime_s": 60, "faults": ["no GPS fix"], "windows": 6, "last_window_age_s": 1,
 "latency_ms": 61, "model": "starter-1a2b3c4d", "backend": "cpu", "audio_gaps": 0, "dropped_windows": 0,
 "fix_age_s": null, "context": "none", "map_coverage": null, "unknown_tags": 0, "delivery": null,
 "memory_mb": 212, "temperature_c": null}"""


@pytest.fixture
def hub(tmp_path):
    return open_hub(tmp_path)


def changed(old, new):
    assert old in OLD_WINDOW
    return OLD_WINDOW.replace(old, new)


def test_the_first_releases_messages_are_understood(hub):
    feed(hub, ("geoat/pole-17/windows", OLD_WINDOW), ("geoat/pole-17/health", OLD_HEALTH))
    hub.store.empty_inbox()
    [row] = nodes.fleet_now(hub)
    assert (row["LAeq"], row["faults"], row["version"]) == (-41.2, ["no GPS fix"], "0.1.0")
    assert not hub.database.rows("SELECT * FROM set_aside")


def test_bad_messages_are_set_aside_with_their_reasons_and_block_nothing(hub):
    bad = {
        "Invalid JSON": b"\xff{",
        "the limit is 256,000": b" " * 300_000 + OLD_WINDOW,
        "not its topic's": changed(b'"node": "pole-17"', b'"node": "pole-18"'),
        "schema": changed(b'"schema": 1', b'"schema": 2'),
        "no time": changed(b'"2027-01-02T08:15:30.000Z"', b"null"),
        "1970 and 2200": changed(b"2027-01-02", b"0001-01-01"),
        "a level": changed(b"-41.2", b"NaN"),
        "-300 and 300": changed(b"-33.4", b"1e30"),
        "duration_s": changed(b"10.0", b"-1"),
        "a score": changed(b"0.91", b"Infinity"),
        "recursion": b'{"a":' * 5000,
    }
    others = [("geoat/pole-17/status", b"maybe"), ("geoat//windows", OLD_WINDOW)]
    feed(
        hub, record(0), *(("geoat/pole-17/windows", payload) for payload in bad.values()), *others, record(1)
    )
    reasons = [reason for (reason,) in hub.database.rows("SELECT reason FROM set_aside ORDER BY number")]
    for expected, reason in zip([*bad, "a status", "node's name"], reasons, strict=True):
        assert expected in reason
    assert hub.store.waiting() == 2 and nodes.matching(hub) == ("pole-17",)


def test_what_is_set_aside_and_the_number_of_nodes_are_bounded(hub, monkeypatch):
    monkeypatch.setattr(intake, "SET_ASIDE_KEPT", 3)
    monkeypatch.setattr(nodes, "MOST_NODES", 2)
    feed(hub, *(record(0, f"pole-{number}") for number in range(9)))
    assert nodes.matching(hub) == ("pole-0", "pole-1")
    assert [tuple(row) for row in hub.database.rows("SELECT count(*), max(number) FROM set_aside")] == [
        (3, 7)
    ]


values = st.one_of(st.none(), st.floats(), st.integers(), st.text(), st.lists(st.text(), max_size=2))


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    with open_hub(tmp_path_factory.mktemp("hub")).store.cursor() as db:
        yield db


@settings(max_examples=150)
@given(st.data())
def test_whatever_passes_the_check_fits_the_store(db, data):
    samples = {"windows": record(0), "events": event(0), "alerts": alert(0), "health": health()}
    kind = data.draw(st.sampled_from(list(samples)))
    message = place = json.loads(samples[kind].model_dump_json())
    while isinstance(place[key := data.draw(st.sampled_from(list(place)))], dict):
        place = place[key]
    place[key] = data.draw(values)
    try:
        checked = check(kind, json.dumps(message).encode())
    except InputError:
        return
    load_messages(db, TABLES[kind], [checked.text], "loaded")
    found = db.execute(f"SELECT node, {TABLES[kind].day_number} FROM loaded").fetchall()
    assert found == [(checked.message.node, checked.time.timestamp() // 86400)]


def test_troubled_nodes_come_first_and_the_rest_in_natural_order(hub):
    now = datetime.now(timezone.utc)
    feed(hub, *(record(0, f"pole-{number}", start=now) for number in (10, 2, 30, 40, 50)))
    feed(
        hub, health("pole-30", faults=["hot"]), ("geoat/pole-40/status", b"offline"), alert(0, node="pole-50")
    )
    feed(hub, record(0, "pole-60", flags=["dead"]), record(0, "archive", file="a.wav"))
    feed(hub, health("pole-70", time=now - 60 * MINUTE), retained=True)
    assert [(row["node"], row["state"], row["troubled"]) for row in nodes.fleet_now(hub)] == [
        ("pole-30", "online", True),
        ("pole-40", "offline", True),
        ("pole-50", "online", True),
        ("pole-60", "online", True),
        ("pole-70", "silent", True),
        ("archive", "imported", False),
        ("pole-2", "online", False),
        ("pole-10", "online", False),
    ]


def test_an_old_window_or_a_dead_one_is_not_the_level_now(hub):
    now = datetime.now(timezone.utc)
    feed(hub, record(0, "well", start=now), record(0, "dead", start=now, flags=["dead"]))
    feed(hub, record(0, "unplugged", start=now - 60 * MINUTE), health("unplugged", time=now))
    assert [
        (row["node"], row["state"], row["measuring"], row["troubled"]) for row in nodes.fleet_now(hub)
    ] == [
        ("dead", "online", False, True),
        ("unplugged", "online", False, True),
        ("well", "online", True, False),
    ]


def test_a_node_whose_health_is_minutes_old_is_not_silent_while_its_windows_come(hub):
    now = datetime.now(timezone.utc)
    feed(hub, record(0, start=now))
    feed(hub, health(time=now - 6 * MINUTE), retained=True)
    assert [(row["state"], row["troubled"]) for row in nodes.fleet_now(hub)] == [("online", False)]


def test_a_clock_that_ran_ahead_does_not_freeze_the_live_level(hub):
    feed(hub, record(0, start=datetime(2100, 1, 1, tzinfo=timezone.utc)))
    feed(hub, later := record(1, start=datetime.now(timezone.utc)))
    assert nodes.fleet_now(hub)[0]["start"] == json.loads(later.model_dump_json())["start"]


def test_an_alerts_start_and_end_join_in_either_order(hub):
    def listed(first=0):
        found = alerts.during(hub.database, ["pole-17"], first, START.timestamp() + 9999, most=9)
        return [(row["id"].split("/")[2], row["open"], row["end"], row["LAeq"]) for row in found]

    feed(hub, alert(1, "end", time=START + MINUTE, LAeq=66), alert(1), alert(1))
    assert listed() == [("1", False, "2027-01-02T08:16:30.000Z", 66)]
    feed(hub, *(alert(n, start=START + n * MINUTE, time=START + n * MINUTE) for n in (2, 3)))
    assert [row[:2] for row in listed()] == [("3", True), ("2", False), ("1", False)]  # 2 lost its end
    assert [row[0] for row in listed(START.timestamp() + 3600)] == ["3"]


def test_a_parts_subscription_is_stored_with_the_batch_and_undone_alone(hub):
    def take(hub, node, incoming):
        hub.database.write("INSERT INTO notes VALUES (?, ?)", (node, incoming.payload))
        int(incoming.payload)

    part = Part("notes", ["CREATE TABLE notes (node, note)"], subscriptions={"geoat/+/notes/#": take})
    hub.parts.append(part)
    hub.database.migrate(part.name, part.tables)
    feed(hub, ("geoat/a/notes/x", b"1"), ("geoat/b/notes/x", b"one"), record(0))
    assert [tuple(row) for row in hub.database.rows("SELECT * FROM notes")] == [("a", b"1")]
    assert hub.database.value("SELECT node FROM set_aside") == "b" and hub.store.waiting() == 1

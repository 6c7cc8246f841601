import json
import os
import shutil
import subprocess
from datetime import datetime, timedelta, timezone
from pathlib import Path

import duckdb
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from geoat_edge.analysis.calendar import LAST_TIME_S
from geoat_edge.analysis.selection import Selection
from geoat_edge.core.errors import InputError, ServiceError, UsageError
from geoat_edge.core.messages import Calibration, Tag
from geoat_hub import nodes, upkeep, views
from geoat_hub.store.tables import WINDOWS
from geoat_hub.transfer.exporting import export
from tests.hub.support import PASSWORD, alert, feed, open_hub
from tests.support.messages import LEVEL, POSITION, START, event, health, record

DAY = timedelta(days=1)


@pytest.fixture
def hub(tmp_path):
    return open_hub(tmp_path / "it's [a] hub*", timezone="Europe/Helsinki")


def stored(hub, what="windows"):
    file = hub.folder.parent / "out.jsonl"
    everything = Selection(nodes.matching(hub), 0, LAST_TIME_S)
    export(hub, views.Query(), everything, what, "jsonl", file, title="", bounded=False)
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def as_sent(*messages):
    return [json.loads(message.model_dump_json()) for message in messages]


def rolled_up(hub):
    """The number of windows by node, as the views see it."""
    with hub.store.reading() as reader:
        spans = reader.table("spans", nodes.matching(hub), 0, LAST_TIME_S)
        return dict(reader.db.execute(f"SELECT node, sum(windows) FROM {spans} GROUP BY node").fetchall())


def test_every_field_comes_back_from_the_inbox_and_from_the_files(hub):
    level = LEVEL.model_copy(update={"LAeq_1s": [-41.2, -40.0], "bands": {"31.5": -60.1, "1000": -50.5}})
    moving = POSITION.model_copy(update={"speed_m_s": 8.5, "accuracy_m": 3.0, "age_s": None})
    sent = {
        "windows": [
            record(0),
            record(1, position=None, tags=[], flags=["dead", "gap"]),
            record(
                2, level=level, position=moving, scores={"Tram": 0.912}, file='a,"b"\n.wav', offset_s=20.0
            ),
        ],
        "events": [event(0), event(1, start=START + DAY, position=None, file="a.wav", offset_s=0.0)],
        "alerts": [alert(0), alert(0, "end", time=START + DAY, reason="ceased", tags=[])],
        "health": [health(faults=['it\'s "odd"'], calibration=Calibration(offset_db=94, origin="typed"))],
    }
    for messages in sent.values():
        feed(hub, *messages)
    for _ in ("the inbox", "the files"):
        assert {what: stored(hub, what) for what in sent} == {what: as_sent(*sent[what]) for what in sent}
        hub.store.empty_inbox()
    assert hub.store.waiting() == 0


steps = st.one_of(st.just("move"), st.tuples(st.sampled_from(["a", "b", "दिल्ली-1"]), st.integers(0, 3)))


@pytest.mark.slow
@settings(max_examples=6, suppress_health_check=[HealthCheck.too_slow])
@given(st.lists(steps, min_size=6, max_size=12))
def test_a_record_counts_once_in_any_order_of_repeats_and_moves(tmp_path_factory, script):
    hub, sent = open_hub(tmp_path_factory.mktemp("hub")), set()
    for step in script:
        if step == "move":
            hub.store.empty_inbox()
        else:
            node, number = step
            feed(hub, record(number, node, start=START + number // 2 * DAY))
            sent.add(step)
    assert sorted(row["id"] for row in stored(hub)) == sorted(f"{node}/3f9c2a/{n}" for node, n in sent)
    assert rolled_up(hub) == {node: sum(node == other for other, _ in sent) for node, _ in sent}


def test_a_backlog_30_days_late_lands_in_its_own_day_and_leaves_the_live_record(hub):
    feed(hub, record(9), record(1, start=START - 30 * DAY))
    hub.store.empty_inbox()
    feed(hub, record(0, start=START - 30 * DAY - timedelta(seconds=10)))
    hub.store.empty_inbox()
    assert hub.store.layout.days(WINDOWS) == ["2026-12-03", "2027-01-02"]
    assert [row["id"] for row in stored(hub)] == [record(number).id for number in (0, 1, 9)]
    assert nodes.fleet_now(hub)[0]["start"] == "2027-01-02T08:17:00.000Z"
    assert rolled_up(hub) == {"pole-17": 3}


@pytest.mark.slow
@pytest.mark.parametrize("renames", [0, 1, 2, 5])
def test_a_crash_between_any_two_renames_neither_loses_nor_repeats(hub, monkeypatch, renames):
    feed(hub, record(0, "a"), record(0, "b"))
    hub.store.empty_inbox()
    feed(hub, record(1, "a"), record(1, "b"))
    left = iter(range(renames))

    def replace(draft, file):
        if next(left, None) is None:
            raise KeyboardInterrupt
        os.rename(draft, file)  # noqa: PTH104

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace)
        hub.store.empty_inbox()
    for mend in (lambda: None, hub.store.empty_inbox, hub.store.mend_roll_ups):
        mend()
        assert len(stored(hub)) == 4
        assert rolled_up(hub) == {"a": 2, "b": 2}


def test_an_unsynchronised_clock_counts_if_it_agrees_with_the_hubs(hub):
    now = datetime.now(timezone.utc)
    sent = [record(n, clock="unsynced", start=now - timedelta(seconds=s)) for n, s in enumerate((900, 10))]
    feed(hub, *sent)
    figures = views.period(hub, views.select(hub, views.Query()))["figures"]
    assert (figures["windows"], figures["unsynced"]) == (1, 1)
    assert stored(hub) == as_sent(*sent)


def test_another_zone_gets_its_own_roll_ups(hub):
    feed(hub, record(0))
    hub.store.empty_inbox()
    moved = open_hub(hub.folder.parent, timezone="Asia/Kolkata")
    assert rolled_up(moved) == {"pole-17": 1}
    moved.store.mend_roll_ups()
    assert [folder.name for folder in (hub.folder / "rollups").iterdir()] == [
        moved.store.layout.roll_ups.name
    ]
    assert rolled_up(moved) == {"pole-17": 1}


def test_a_damaged_file_is_left_alone_and_holds_up_no_other_day(hub):
    feed(hub, record(0))
    hub.store.empty_inbox()
    [file] = hub.store.layout.files(WINDOWS, ["2027-01-02"])
    file.write_bytes(b"rot")
    feed(hub, record(1), record(2, start=START - DAY))
    with pytest.raises(ServiceError, match=file.name):
        hub.store.empty_inbox()
    assert file.read_bytes() == b"rot" and hub.store.waiting() == 1
    assert len(hub.store.layout.files(WINDOWS, ["2027-01-01"])) == 1


def test_retention_deletes_whole_old_days_and_by_default_nothing(tmp_path):
    now = datetime.now(timezone.utc)
    old = now - 9 * DAY
    hub = open_hub(tmp_path)
    feed(hub, record(0, start=old), record(1, start=now - 7 * DAY), event(0, start=old), health(time=old))
    feed(hub, alert(0, "end", start=old, time=old))
    upkeep.move_inbox(hub)
    assert len(stored(hub)) == 2
    hub = open_hub(tmp_path, keep_days=7)
    feed(hub, record(2, start=old))
    upkeep.apply_retention(hub)
    assert [row["id"] for row in stored(hub)] == [record(1).id]
    assert rolled_up(hub) == {"pole-17": 1}
    assert not any(stored(hub, what) for what in ("events", "alerts", "health"))
    assert not hub.database.rows("SELECT * FROM alerts")


def test_erasing_leaves_no_trace_of_the_node_and_all_of_the_others(hub):
    gone = "secret-garden"
    neighbour = next(n for i in range(999) if WINDOWS.part_of(n := f"pole-{i}") == WINDOWS.part_of(gone))
    feed(hub, record(0, gone), record(1, gone, start=START - DAY), record(0, neighbour), event(0, gone))
    feed(hub, alert(0, node=gone), health(gone))
    hub.store.empty_inbox()
    feed(hub, record(2, gone), (f"geoat/{gone}/windows", gone.encode()))
    assert upkeep.erase(hub, gone) == 6
    feed(hub, health(gone), (f"geoat/{gone}/status", b"offline"), retained=True)

    assert nodes.matching(hub) == (neighbour,)
    assert stored(hub) == as_sent(record(0, neighbour)) and rolled_up(hub) == {neighbour: 1}
    for file in filter(Path.is_file, hub.folder.rglob("*")):
        assert gone.encode() not in file.read_bytes(), file
        if file.suffix == ".parquet":
            (copy := hub.folder.parent.parent / "copy.parquet").write_bytes(file.read_bytes())
            assert (gone,) not in duckdb.sql(f"SELECT node FROM '{copy}'").fetchall()
    with pytest.raises(UsageError, match="no node"):
        upkeep.erase(hub, gone)
    feed(hub, record(3, gone))
    assert gone in nodes.matching(hub)


def test_a_query_past_its_time_is_ended(hub):
    with pytest.raises(ServiceError, match="too large"), hub.store.reading(0.05) as reader:
        reader.db.execute("SELECT sum(hash(range)) FROM range(1000000000000)")
    with hub.store.reading() as reader:
        query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
        assert reader.db.execute(query).fetchall() == [("false",), ("false",)]


def test_the_files_alone_are_enough_to_restore_the_records(hub, tmp_path):
    feed(hub, record(0), record(0, "other"))
    hub.store.empty_inbox()
    shutil.copytree(hub.folder / "store", tmp_path / "restored/hub-data/store")
    assert rolled_up(open_hub(tmp_path / "restored")) == {"pole-17": 1, "other": 1}


def test_a_folder_with_someone_elses_files_is_not_taken_over(tmp_path):
    (kept := tmp_path / "hub-data/tmp/99999999-notes").mkdir(parents=True)
    with pytest.raises(UsageError, match="a folder of its own"):
        open_hub(tmp_path)
    assert kept.exists()


def test_a_folder_of_format_1_opens_whole(tmp_path):
    """The archive was written by the first hub. It never changes."""
    subprocess.run(["tar", "-xf", Path(__file__).with_name("format-1.tar.gz"), "-C", tmp_path], check=True)
    hub = open_hub(tmp_path)
    feed(hub, record(0), record(2))
    for mend in (hub.store.mend_roll_ups, hub.store.empty_inbox):
        mend()
        assert stored(hub) == as_sent(record(0), record(1), record(2)) and rolled_up(hub) == {"pole-17": 3}
    assert [len(stored(hub, what)) for what in ("events", "alerts", "health")] == [1, 1, 1]
    [row] = nodes.fleet_now(hub)
    assert (row["name"], len(row["alerts"])) == ("Market square", 1) and hub.users.verify("vera", PASSWORD)


def test_a_newer_hubs_folder_is_refused(hub):
    (hub.folder / "store" / "FORMAT").write_text("2\n")
    with pytest.raises(InputError, match="upgrade"):
        open_hub(hub.folder.parent)
    hub.database.write("UPDATE migrations SET steps = steps + 1")
    with pytest.raises(InputError, match="newer geoat-hub"):
        open_hub(hub.folder.parent)


def test_the_calibration_in_force_follows_the_period(hub):
    offsets = [None, None, 94.0, 94.0, 95.5]
    for minute, offset in enumerate(offsets):
        calibration = offset and Calibration(offset_db=offset, origin="calibrator", time=START)
        feed(hub, health(time=START + timedelta(minutes=minute), calibration=calibration))
    feed(hub, health(time=START + timedelta(seconds=150), windows=0, latency_ms=None))  # a restart
    first = START.timestamp()

    def in_force(since, until):
        with hub.store.reading() as reader:
            found = views.calibrations(reader, Selection(("pole-17",), first + since, first + until))
        return [
            (row["from"] - first, row["calibration"] and row["calibration"]["offset_db"]) for row in found
        ]

    assert in_force(0, 600) == [(0, None), (120, 94.0), (240, 95.5)]
    assert in_force(190, 200) == [(190, 94.0)]


@pytest.mark.slow
def test_dask_reads_the_files_in_place(tmp_path):
    dataframe = pytest.importorskip("dask.dataframe")
    hub = open_hub(tmp_path)
    loud = LEVEL.model_copy(update={"LAeq": -20.5, "bands": {"1000": -30.0}})
    for day in range(3):
        feed(hub, *(record(day, f"pole-{n}", start=START + day * DAY) for n in range(5)))
    feed(
        hub, record(9, "pole-3", level=loud, tags=[Tag(label="Siren", score=1)]), event(0), alert(0), health()
    )
    hub.store.empty_inbox()
    (hub.folder / "store/windows/day=2027-01-02/.part-00.draft").write_bytes(b"half a file")

    windows = dataframe.read_parquet(hub.folder / "store" / "windows")
    assert set(windows.columns) == {*WINDOWS.columns, "day"}
    assert windows.groupby("node").LAeq.max().compute()["pole-3"] == -20.5
    one_day = dataframe.read_parquet(hub.folder / "store" / "windows", filters=[("day", "==", "2027-01-02")])
    found = one_day.compute().set_index("id")
    assert len(windows) == 16 and len(found) == 6
    assert found.start["pole-3/3f9c2a/0"] == START and list(found.tags["pole-3/3f9c2a/9"]) == ["Siren"]
    for table in ("events", "alerts", "health"):
        assert list(dataframe.read_parquet(hub.folder / "store" / table).node.compute()) == ["pole-17"]

import csv
import json
import multiprocessing
import os
import signal
import sqlite3
import sys
import tracemalloc
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.messages import Position, Record
from geoat_edge.sinks.files import rows
from tests.support.sample_records import replay_pipeline, sample_record

THRESHOLDS = {"Siren": 0.5, "=Dog; big": 0.5}
PLACE = Position(lat=60.17, lon=-24.94, source="track", age_s=0.5)
# Two files of three windows. The siren runs from the first into the second.
RECORDS = [
    sample_record(index, dict(zip(THRESHOLDS, scores, strict=True)), -40.5, "dBFS", file=file,
                  offset_s=index % 3 * 10, position=PLACE if index else None)
    for index, (file, *scores) in enumerate([
        ("=1+1.wav", 0.1, 0.1), ("=1+1.wav", 0.9, 0.1), ("=1+1.wav", 0.8, 0.1),
        ("day/ö,\t2.wav", 0.6, 0.1), ("day/ö,\t2.wav", 0.1, 0.7), ("day/ö,\t2.wav", 0.1, 0.1),
    ])
]  # fmt: skip
NAMES = ["out.jsonl", "out.csv", "out.geojson", "out.selections.txt", "out.txt"]


def write(path, records=RECORDS, job="job", **options):
    with replay_pipeline(path, THRESHOLDS, job, **options) as (pipeline, done):
        for record in records[sum(done.values()) :]:
            pipeline.take(record)
    return path and path.read_text(encoding="utf-8")


def interrupt(path, count=2, **options):
    with pytest.raises(KeyboardInterrupt), replay_pipeline(path, THRESHOLDS, **options) as (pipeline, _):
        for record in RECORDS[:count]:
            pipeline.take(record)
        raise KeyboardInterrupt


def test_json_lines_hold_scores_only_on_request(tmp_path):
    lines = write(tmp_path / "all.jsonl", scores=True).splitlines()
    assert [Record.model_validate_json(line) for line in lines] == RECORDS
    assert '"scores"' not in write(tmp_path / "plain.jsonl")


def test_csv_keeps_names_as_text_and_levels_as_numbers(tmp_path):
    table = list(csv.DictReader(write(tmp_path / "OUT.CSV", scores=True).splitlines()))
    assert (table[0]["file"], table[0]["LAeq"], table[0]["lat"]) == ("'=1+1.wav", "-40.5", "")
    assert (table[4]["file"], table[4]["lon"], table[4]["score_Siren"]) == ("day/ö,\t2.wav", "-24.94", "0.1")
    assert rows.split(table[4]["tags"]) == ["=Dog; big"]


@given(st.text(st.sampled_from("=+-@'\t a1")))
def test_no_text_becomes_a_formula_and_all_of_it_comes_back(text):
    assert not rows.as_text(text).startswith(("=", "+", "-", "@", "\t"))
    assert rows.from_text(rows.as_text(text)) == text


def test_csv_has_every_band_though_the_first_file_lacks_some(tmp_path):
    records = [
        record.model_copy(update={"level": record.level.model_copy(update={"bands": bands})})
        for record, bands in zip(RECORDS, [{}, {"20000": -70.0}], strict=False)
    ]
    table = csv.DictReader(write(tmp_path / "out.csv", records).splitlines())
    assert [row["LZeq_20000Hz"] for row in table] == ["", "-70.0"]


def test_geojson_puts_longitude_first_and_invents_no_position(tmp_path):
    first, second, *_ = json.loads(write(tmp_path / "out.geojson"))["features"]
    assert first["geometry"] is None
    assert (second["geometry"]["coordinates"], second["properties"]["tags"]) == ([-24.94, 60.17], "Siren")
    assert json.loads(write(tmp_path / "empty.geojson", []))["features"] == []


def test_label_files_lay_the_recordings_end_to_end(tmp_path):
    assert write(tmp_path / "out.txt") == "10.000\t40.000\tSiren\n40.000\t50.000\t=Dog; big\n"
    _, dog = csv.DictReader(write(tmp_path / "out.selections.txt").splitlines(), delimiter="\t")
    columns = ["Selection", "Begin Time (s)", "End Time (s)", "Begin File", "File Offset (s)", "Score"]
    assert [dog[column] for column in columns] == ["2", "40.000", "50.000", "ö, 2.wav", "10.0", "0.7"]


def test_an_untagged_tail_still_moves_the_next_files_labels(tmp_path):
    labels = write(tmp_path / "out.txt", lengths_s={"=1+1.wav": 30.5})
    assert labels.splitlines()[-1] == "40.500\t50.500\t=Dog; big"


def test_a_label_that_spans_files_includes_their_untagged_tails(tmp_path):
    records = [sample_record(at, {"Siren": 0.9}, file=name, offset_s=0) for at, name in enumerate("abc")]
    labels = write(tmp_path / "out.txt", records, lengths_s=dict.fromkeys("abc", 10.9))
    assert labels == "0.000\t31.800\tSiren\n"


def test_events_go_to_a_file_while_records_go_to_stdout(tmp_path, capsys):
    write(None, events=tmp_path / "events.csv")
    assert [json.loads(line)["id"] for line in capsys.readouterr().out.splitlines()] == [
        r.id for r in RECORDS
    ]
    events = csv.DictReader((tmp_path / "events.csv").read_text(encoding="utf-8").splitlines())
    assert [(row["label"], row["duration_s"]) for row in events] == [
        ("Siren", "30.0"),
        ("'=Dog; big", "10.0"),
    ]
    assert list(tmp_path.iterdir()) == [tmp_path / "events.csv"]


def test_a_table_of_no_events_has_the_usual_header(tmp_path):
    write(tmp_path / "a.jsonl", events=tmp_path / "some.csv")
    write(tmp_path / "b.jsonl", RECORDS[:1], events=tmp_path / "none.csv")
    some, none = ((tmp_path / name).read_text("utf-8").splitlines() for name in ("some.csv", "none.csv"))
    assert none == some[:1] and len(some) == 3


def test_a_terminal_gets_a_table_without_control_characters(monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write(None)
    lines = capsys.readouterr().out.splitlines()
    assert "LAeq dBFS" in lines[1] and "day/ö, 2.wav" in lines
    assert lines[3].split() == [
        "2026-05-04",
        "12:00:10",
        "60.17000,-24.94000",
        "-40.5",
        "-35.5",
        "Siren",
        "0.90",
    ]


def _die(path, events, moment):
    if moment == "between the files":
        replace = os.replace
        type(path).replace = lambda *paths: (replace(*paths), os.kill(os.getpid(), signal.SIGKILL))
    with replay_pipeline(path, THRESHOLDS, events=events) as (pipeline, _):
        for record in RECORDS:
            pipeline.take(record)
            if moment == "within an event" and record is RECORDS[2]:
                os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("moment", ["within an event", "between the files"])
def test_a_killed_job_resumes_to_the_same_bytes(tmp_path, name, moment):
    results = []
    for folder in (tmp_path / "whole", tmp_path / "killed"):
        folder.mkdir()
        path, events = folder / name, folder / "events.jsonl"
        if folder.name == "killed":
            process = multiprocessing.get_context("fork").Process(target=_die, args=(path, events, moment))
            process.start()
            process.join()
            assert process.exitcode == -signal.SIGKILL and not path.exists()
        write(path, events=events)
        results.append({file.name: file.read_bytes() for file in folder.iterdir()})
    assert results[0] == results[1]


def test_a_resumed_job_knows_what_is_done(tmp_path):
    interrupt(tmp_path / "out.jsonl", 4)
    with replay_pipeline(tmp_path / "out.jsonl", THRESHOLDS) as (pipeline, done):
        assert done == {"=1+1.wav": 3, "day/ö,\t2.wav": 1}
        for record in RECORDS[4:]:
            pipeline.take(record)
    assert (tmp_path / "out.jsonl").read_text(encoding="utf-8") == write(tmp_path / "whole.jsonl")


def test_an_existing_file_survives_until_overwrite_is_given_and_the_job_ends(tmp_path):
    path = tmp_path / "out.jsonl"
    path.write_text("mine")
    with pytest.raises(UsageError, match="exists"):
        write(path)
    with pytest.raises(UsageError, match="exists"):
        write(None, events=path)
    interrupt(path, overwrite=True)
    with pytest.raises(UsageError, match="exists"):
        write(path)
    assert path.read_text() == "mine"
    assert len(write(path, overwrite=True).splitlines()) == len(RECORDS)


def test_another_jobs_progress_is_neither_mixed_in_nor_dropped_silently(tmp_path):
    interrupt(tmp_path / "out.jsonl")
    with pytest.raises(UsageError, match="unfinished job"):
        write(tmp_path / "out.jsonl", job="other")
    assert len(write(tmp_path / "out.jsonl", RECORDS[4:], job="other", overwrite=True).splitlines()) == 2


def test_two_jobs_cannot_write_one_file(tmp_path):
    with replay_pipeline(tmp_path / "out.csv", THRESHOLDS), pytest.raises(UsageError, match="another job"):
        write(tmp_path / "out.csv", overwrite=True)


def test_a_newer_or_foreign_journal_is_refused_and_kept(tmp_path):
    interrupt(tmp_path / "out.csv")
    with closing(sqlite3.connect(tmp_path / "out.csv.partial")) as journal:
        journal.execute("PRAGMA user_version=2")
    with pytest.raises(InputError, match="newer geoat"):
        write(tmp_path / "out.csv")
    (tmp_path / "out.txt.partial").write_text("my notes")
    with pytest.raises(InputError, match="not a database"):
        write(tmp_path / "out.txt")
    assert (tmp_path / "out.txt.partial").read_text() == "my notes"


@pytest.mark.parametrize(
    ("name", "events", "problem"),
    [
        ("out.xlsx", "e.csv", "must end in"),
        ("no/out.csv", "e.csv", "no folder"),
        ("e.csv", "e.csv", "same file"),
    ],
)
def test_an_unusable_name_is_refused_before_any_work(tmp_path, name, events, problem):
    with pytest.raises(UsageError, match=problem):
        replay_pipeline(tmp_path / name, THRESHOLDS, events=tmp_path / events).__enter__()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_memory_does_not_grow_with_the_job(tmp_path):
    def peak(count):
        tracemalloc.start()
        with replay_pipeline(tmp_path / f"{count}.geojson", THRESHOLDS, events=tmp_path / f"{count}.txt") as (
            pipeline,
            _,
        ):
            for index in range(count):
                pipeline.take(sample_record(index, {"Siren": index % 2}, file="a.wav", offset_s=index * 10))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    # Both are large enough to fill the buffers that files are copied through.
    assert peak(3000) + 300_000 > peak(6000)

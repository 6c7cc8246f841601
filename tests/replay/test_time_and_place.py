import json
import os
import shutil

import pytest

from tests.support.media import sweep, write_media
from tests.support.processes import assert_one_line_error, json_lines
from tests.support.shared import REPOSITORY

TOWN, BUS = REPOSITORY / "examples/town.osm", REPOSITORY / "examples/bus.gpx"


def test_a_track_gives_each_window_its_position_and_the_map_its_context(replay, wav):
    result = replay(
        wav("a.wav", 300), "--map", TOWN, "--track", BUS, "--start", "2027-01-02T10:15:30+02:00", "--scores"
    )
    first, second, *_, last = json_lines(result)
    assert (first["start"], first["clock"], first["context"]) == (
        "2027-01-02T08:15:30.000Z",
        "given",
        "fresh",
    )
    assert [r["position"]["lon"] for r in (first, second)] == pytest.approx([-29.9993, -29.9979], abs=1e-5)
    assert (last["position"], last["context"]) == (None, "none")
    assert first["scores"]["Low"] > last["scores"]["Low"]
    assert result.stderr.count("sound alone") == 1


def test_a_job_does_not_resume_with_a_track_that_was_edited(replay, wav, tmp_path):
    track, output = shutil.copy(BUS, tmp_path), tmp_path / "out.csv"
    command = wav("a.wav", 10), "--track", track, "--start", "2027-01-02T08:15:30Z", "--output", output
    (events := tmp_path / "events.jsonl").write_text("another job's")
    (tmp_path / "out.csv.partial").touch()  # with the line above, this stops the job just before its end
    assert_one_line_error(replay(*command, "--events", events), "exists", 2)
    os.utime(track, (0, 0))
    assert_one_line_error(replay(*command), "unfinished job", 2)


def test_coarsening_takes_the_exact_place_out_of_a_files_name(replay, wav, tmp_path):
    wav("card/REC_-45.01234+170.04321.wav", 2), wav("card/REC_-45.01239+170.04321.wav", 2)
    result = replay(tmp_path / "card", "--coarsen", "200", "--events", tmp_path / "events.csv")
    assert [each["file"].rpartition("/")[2] for each in json_lines(result)] == [
        "REC_[place 1].wav",
        "REC_[place 2].wav",
    ]
    assert json_lines(result)[0]["position"]["lat"] == pytest.approx(-45.012, abs=0.002)
    events = (tmp_path / "events.csv").read_text()
    assert "[place 1]" in events and "170.04321" not in result.stdout + events


def test_files_follow_each_other_from_the_given_start(replay, wav):
    records = json_lines(
        replay(wav("a.wav", 2.5), wav("b.wav", 1), "--start", "2027-07-01 12:00", "--timezone", "CET")
    )
    assert [record["start"] for record in records] == ["2027-07-01T10:00:00.000Z", "2027-07-01T10:00:02.500Z"]


def test_a_time_without_a_zone_is_never_guessed(replay, wav):
    path = wav("20240131_054500.WAV", 1)
    unzoned = replay(path)
    assert json_lines(unzoned)[0]["start"] is None and "--timezone" in unzoned.stderr
    (record,) = json_lines(replay(path, "--timezone", "Europe/Helsinki"))
    assert (record["start"], record["clock"]) == ("2024-01-31T03:45:00.000Z", "file")


def test_withheld_classes_and_exact_positions_stay_out_of_every_output(replay, wav, tmp_path):
    private = "--withhold", "low", "--coarsen", 500, "--events", tmp_path / "events.jsonl"
    result = replay(wav("a.wav", 10), "--position", "45.00012,-30.00034", "--map", TOWN, "--scores", *private)
    (record,) = json_lines(result)
    assert record["context"] == "fresh" and record["position"]["lat"] == pytest.approx(45, abs=0.005)
    for secret in ("Low", "45.00012", "30.00034"):
        assert secret not in result.stdout + (tmp_path / "events.jsonl").read_text()


@pytest.mark.parametrize(
    ("flags", "cause", "exit_code"),
    [
        (["--position", "91,0"], "--position", 2),
        (["--position", "1,1", "--track", BUS], "not both", 2),
        (["--track", BUS], "give --start", 1),
        (["--track", "nowhere.gpx", "--start", "2027-01-02T00:00Z"], "nowhere.gpx", 1),
        (["--start", "2027-01-02 08:00"], "--timezone", 2),
        (["--start", "20270102"], "--start", 2),
        (["--timezone", "Mars/Olympus"], "not a zone", 2),
        (["--map", "nowhere.osm.pbf"], "nowhere.osm.pbf", 1),
        (["--map", BUS], "bus.gpx", 1),
        (["--mqtt", "http://127.0.0.1"], "--mqtt", 2),
        (["--overpass", "ftp://127.0.0.1"], "--overpass", 2),
        (["--withhold", "Speach"], "no class 'Speach'", 2),
        (["--node", "a/#"], "--node", 2),
    ],
)
def test_a_bad_flag_gets_one_line(replay, wav, flags, cause, exit_code):
    assert_one_line_error(replay(wav("a.wav", 1), *flags), cause, exit_code)


@pytest.mark.parametrize("ending", ["opus", "mp3"])
def test_records_after_damage_have_their_true_time_or_none(replay, wav, tmp_path, ending):
    path = write_media(tmp_path / f"a.{ending}", sweep(60))
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 4] + bytes(999) + content[len(content) * 3 // 4 :])
    result = replay(path, wav("b.wav", 1), "--start", "2027-01-02T08:15:30Z", "--track", BUS)
    first, *_, last = records = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 1 and result.stderr.count(f"a.{ending}: it is damaged after 1") == 1
    assert first["start"] == "2027-01-02T08:15:30.000Z" and "gap" in records[1]["flags"]
    if ending == "opus":
        assert [r["start"][14:21] for r in records[-2:]] == ["16:20.0", "16:30.0"]
    else:
        assert (last["start"], last["clock"], last["position"]) == (None, "unsynced", None)
        assert "--start cannot time the files after it" in result.stderr


@pytest.mark.parametrize("zone", ["+02:00", "UTC+2"])
def test_a_zone_may_be_an_offset(replay, wav, zone):
    (record,) = json_lines(replay(wav("20240131_054500.WAV", 1), "--timezone", zone))
    assert record["start"] == "2024-01-31T03:45:00.000Z"

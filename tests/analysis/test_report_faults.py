"""Inputs that once lost records, hid a node or invented an outage without a word."""

import csv
import gzip
import io
import random
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geoat_edge.analysis import record_lines
from geoat_edge.analysis.database import connect, rows
from geoat_edge.analysis.reading import read_into
from geoat_edge.core.errors import InputError
from geoat_edge.privacy import coarsened
from geoat_edge.sinks.files.rows import as_text, flatten
from tests.support.processes import assert_one_line_error, edge
from tests.support.reports import SEVEN, at, den, embedded, json_lines, read, summary_of
from tests.support.sample_records import NOON, sample_record

RECORDS = [sample_record(index, {"Car": 0.9}, file="a.wav", offset_s=0.0) for index in range(20)]


def as_csv(records):
    text = io.StringIO()
    flat = [flatten(record) for record in records]
    csv.writer(text).writerows([flat[0], *(map(as_text, row.values()) for row in flat)])
    return text.getvalue()


def counted(tmp_path, *contents, name="input"):
    paths = [tmp_path / f"{number}-{name}" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    summary, damage = read(*paths)
    return summary["views"][0]["figures"]["windows"], damage.lines


def day(node, level, place, step=6):
    """A window a minute, at `place(number)`."""
    return [
        sample_record(step * n, level=level(n), first=SEVEN, node=node, position=place(n))
        for n in range(1440)
    ]


@pytest.mark.parametrize(("quoted", "right"), [('"a.wav', (20, 0)), ('a"b,"c', (18, 2)), ('"a\nb"', (20, 0))])
def test_a_stray_quote_costs_at_most_its_own_line(tmp_path, quoted, right):
    lines = as_csv(RECORDS).splitlines(keepends=True)
    for number in (3, 15):
        lines[number] = lines[number].replace("a.wav", quoted)
    assert counted(tmp_path, "".join(lines)) == right


@pytest.mark.parametrize("heading", ["LAeq", "duration_s", "node"])
def test_a_file_with_a_renamed_heading_is_named(tmp_path, heading):
    with pytest.raises(InputError, match=f"0-input has no column '{heading}'"):
        counted(tmp_path, as_csv(RECORDS[:5]).replace(heading, f"{heading} (x)", 1), as_csv(RECORDS[5:]))


def test_a_file_with_no_record_beside_a_good_one_is_named(tmp_path):
    headless = as_csv(RECORDS[:5]).partition("\n")[2]
    assert counted(tmp_path, headless, as_csv(RECORDS[5:])) == (15, 5)


def test_records_after_a_table_of_events_are_read(tmp_path):
    events = "schema,id,node,label,start,duration_s,peak_score,LAeq\n1,a,n,Car,,10,0.9,50\n"
    assert counted(tmp_path, events + as_csv(RECORDS[:3]), as_csv(RECORDS[3:])) == (20, 0)


def test_the_whole_lines_after_a_power_cut_are_read_whatever_the_files_name(tmp_path):
    cut = b"\0" * 4096 + json_lines(RECORDS).encode()
    assert counted(tmp_path, cut) == counted(tmp_path, gzip.compress(cut), name="MAY.GZ") == (20, 1)


def test_a_compressed_file_that_breaks_off_keeps_what_came_before(tmp_path):
    windows, damaged = counted(tmp_path, gzip.compress(json_lines(RECORDS).encode())[:-12])
    assert windows >= 18 and damaged


def test_lines_are_whole_and_numbered_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(record_lines, "_BLOCK", 700)
    (path := tmp_path / "a.csv").write_text(as_csv(RECORDS).replace("run/17,pole-1,2026", "run/17,pole-1,x"))
    summary, damage = read(path)
    assert summary["views"][0]["figures"]["windows"] == 19 and "line 19: start" in damage.first


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.text("aä;,\"'=- ", min_size=1).filter(lambda text: text == text.strip()), max_size=3))
def test_csv_and_json_give_the_same_rows_for_any_labels(tmp_path_factory, labels):
    folder = tmp_path_factory.mktemp("labels")
    record = sample_record(0, {"Bird sounds": 0.7}, -40.5, "dBFS", position=at(0, speed_m_s=3.5))
    level = record.level.model_copy(update={"LAeq_1s": [-41.0, -39.5], "bands": {"1000": -60.0}})
    tags = [record.tags[0].model_copy(update={"label": label}) for label in labels]
    record = record.model_copy(update={"level": level, "tags": tags})
    (folder / "a").write_text(as_csv([record]))
    (folder / "b").write_text(json_lines([record]))
    with connect(folder) as db:
        assert not read_into(db, "both_ways", [folder / "a", folder / "b"], folder).lines
        first, second = rows(db, "SELECT * REPLACE (epoch(start) AS start) FROM both_ways")
    assert first == second and first["tags"] == labels


def test_a_coarsened_pole_that_flips_between_cells_is_one_site():
    wander = random.Random(1)
    corner = next(n for n in range(300) if coarsened(at(n), 200).lat != coarsened(at(n + 1), 200).lat)
    exact = [at(corner + wander.gauss(0, 5)) for _ in range(1440)]
    quiet = day("mid", lambda n: 50, lambda n: at(900))
    fleets = [
        summary_of(day("edge", lambda n: 75, places.__getitem__) + quiet)["views"][0]
        for places in (exact, [coarsened(place, 200) for place in exact])
    ]
    assert [len(fleet["sites"]) for fleet in fleets] == [2, 2] and den(fleets[0]) == den(fleets[1])
    assert den(fleets[1])[3] == 68.9


def test_a_pole_that_was_moved_is_two_sites_and_a_parked_bus_a_route():
    pole = day("pole", lambda n: 60 if n < 720 else 70, lambda n: at(n % 7 + (0 if n < 720 else 800)))
    bus = day("bus", lambda n: 80, lambda n: at(0, 60 * n if n < 58 else 0))
    fleet, moving, _ = summary_of(pole + bus)["views"]
    assert [(site["node"], site["LAeq"]) for site in fleet["sites"]] == [("pole", 60), ("pole", 70)]
    assert moving["figures"]["moving"] and len(moving["route"]["spots"]) == 58


def test_a_few_wild_fixes_do_not_make_a_pole_a_vehicle():
    (view,) = summary_of(day("pole", lambda n: 60, lambda n: at(n % 9 + (700 if n % 40 == 0 else 0))))[
        "views"
    ]
    assert not view["figures"]["moving"] and len(view["sites"]) == 1


def test_a_stray_record_from_2000_gets_a_line_and_does_not_stretch_the_report():
    stray = sample_record(first=datetime(2000, 1, 1, tzinfo=timezone.utc), id="stray", clock="file")
    summary = summary_of([stray, *RECORDS])
    assert summary["views"][0]["figures"]["coverage"] == 100 and "2000-01-01" in summary["warnings"][0]


def test_a_node_that_is_dead_throughout_is_named_and_counts_as_missing():
    names = {"pole-10": [], "pole-2": [], "pole-3": ["dead"]}
    records = [sample_record(n, node=node, flags=flags) for node, flags in names.items() for n in range(12)]
    fleet = summary_of(records)["views"][0]
    assert [(row["node"], row["coverage"]) for row in fleet["nodes"]] == [
        ("pole-2", 100), ("pole-3", 0), ("pole-10", 100),
    ]  # fmt: skip
    assert fleet["figures"]["coverage"] == 66.7
    assert [(each["node"], each["cause"]) for each in fleet["outages"]] == [("pole-3", "dead microphone")]


def test_short_last_windows_and_a_calibration_make_no_outage():
    records = [
        sample_record(
            n, first=NOON + timedelta(seconds=24.7 * file), id=f"{file}/{n}",
            duration_s=min(10, 24.7 - 10 * n), unit="dBFS" if file < 15 else "dB SPL",
        )
        for file in range(30)
        for n in range(3)
    ]  # fmt: skip
    summary = summary_of(records)
    assert [(view["figures"]["coverage"], view["outages"]) for view in summary["views"]] == [(100, [])] * 2
    assert summary["warnings"] == []


def test_an_outage_has_its_start_and_its_end():
    (view,) = summary_of([sample_record(n) for n in (*range(6), *range(60, 66))])["views"]
    assert [(each["start"] - view["first"], each["end"] - view["first"]) for each in view["outages"]] == [
        (60, 600)
    ]


def test_a_spot_on_a_route_has_all_its_classes_and_the_loudest_comes_last():
    def heard(n):
        return {"Car": 0.9} | ({"Siren": 0.8} if n % 20 == 7 else {})

    laps = [
        sample_record(n, heard(n), 50 + 15 * len(heard(n)), position=at(80 * (n % 20))) for n in range(100)
    ]
    top = summary_of(laps)["views"][0]["route"]["spots"][-1]
    assert (top["LAeq"], sorted(top["labels"]), top["percents"]) == (80, ["Car", "Siren"], [100, 100])


def test_time_above_the_limit_and_the_share_of_the_energy():
    records = [
        sample_record(n, {"Siren" if n == 0 else "Car": 0.9}, 75 if n == 0 else 55) for n in range(101)
    ]
    (view,) = summary_of(records)["views"]
    assert view["figures"]["above_s"] == 10
    assert view["classes"][1] == {"label": "Siren", "percent": 1, "energy_percent": 50}


@pytest.mark.slow
def test_node_from_and_to_choose_the_records(tmp_path):
    lines = json_lines(sample_record(n, level=n, node=node) for node in ("a-1", "b-1") for n in range(60))
    flags = ["--timezone", "+02:00", "--from", "2026-05-04 14:01", "--to", "2026-05-04T12:02Z"]
    edge("report", "-", *flags, "--node", "a-*", input=lines, cwd=tmp_path, check=True)
    (view,) = embedded(tmp_path / "report.html")["views"]
    assert (view["node"], view["figures"]["windows"], view["figures"]["LAFmax"]) == ("a-1", 6, 16)
    assert [path.name for path in tmp_path.glob("*report*")] == ["report.html"]
    refused = edge("report", "-", "--overwrite", "--node", "c", input=lines, cwd=tmp_path)
    assert_one_line_error(refused, "the records have a-1, b-1")

import csv
import gzip
import json
import math
import re
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.report import simulate
from geoat_edge.analysis.reading import Damage
from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import Position
from geoat_edge.report.page import render_page
from tests.support.processes import assert_one_line_error, edge
from tests.support.reports import HELSINKI, den, embedded, hourly, json_lines, read, summary_of
from tests.support.sample_records import NOON, replay_pipeline, sample_record

EXAMPLES = Path(__file__).parents[2] / "examples"
CSV_HEADER = "schema,id,node,start,duration_s,clock,lat,lon,tags,flags,model,unit,LAeq,LAFmax,LA90\n"
RECORDS = [
    sample_record(index, {"=Dog; big": index % 2, "Car": 0.9}, -50.5 + index, "dBFS", node="-pole",
                  position=Position(lat=60.17, lon=-24.5, source="fixed"), flags=["clipped", "gap"][:index],
                  file="a.wav", offset_s=index * 10)
    for index in range(12)
]  # fmt: skip


def test_lden_follows_the_directive_in_local_time():
    (view,) = summary_of(hourly([65] * 12 + [62] * 4 + [58] * 8))["views"]
    lden = 10 * math.log10((12 * 10**6.5 + 4 * 10**6.7 + 8 * 10**6.8) / 24)
    assert den(view) == [65, 62, 58, round(lden, 1)]
    assert [(day["date"], den(day)) for day in view["daily"]] == [("2026-05-04", den(view))]
    assert view["hours"]["LAeq"][6:8] == [58, 65]


def test_periods_can_be_a_member_states_own():
    (view,) = summary_of(hourly([60] * 12 + [55] * 3 + [50] * 9), periods=(7, 19, 22))["views"]
    assert den(view) == [60, 55, 50, 60]


def test_a_barely_sampled_night_gives_no_lden():
    assert den(summary_of(hourly([60] * 19))["views"][0]) == [60, 60, None, None]


def test_without_a_zone_there_is_no_lden(tmp_path):
    edge("report", "-", input=json_lines(hourly([60] * 24)), cwd=tmp_path, check=True)
    summary = embedded(tmp_path / "report.html")
    assert den(summary["views"][0]) == [None] * 4 and "--timezone" in summary["warnings"][0]


@pytest.mark.parametrize(("day", "night_hours"), [((2026, 3, 28), 7), ((2026, 10, 24), 9)])
def test_a_night_in_which_the_clocks_change_ends_at_seven_and_is_fully_covered(day, night_hours):
    first = datetime(*day, 7, tzinfo=HELSINKI).astimezone(timezone.utc)
    levels = [70] * 16 + [40] * night_hours + [70]
    records = [sample_record(at, level=levels[at // 360], first=first) for at in range(360 * len(levels))]
    (view,) = summary_of(records)["views"]
    assert (den(view)[2], view["figures"]["coverage"]) == (40, 100)
    assert view["outages"] == []


def test_means_weigh_energy_by_duration():
    records = [sample_record(0, level=50), sample_record(1, level=80, duration_s=0.01)]
    assert summary_of(records)["views"][0]["figures"]["LAeq"] == 53.0


def test_dbfs_and_db_spl_are_never_averaged():
    views = summary_of(
        [
            sample_record(0, level=-40, unit="dBFS", node="a"),
            sample_record(1, level=60, node="a"),
            sample_record(1, level=60, node="b"),
        ]
    )["views"]
    assert [(view.get("node"), view["unit"], view["figures"]["LAeq"]) for view in views] == [
        (None, "dB SPL", 60), ("a", "dB SPL", 60), ("b", "dB SPL", 60), ("a", "dBFS", -40),
    ]  # fmt: skip


def test_repeats_count_once_and_dead_windows_as_missing():
    records = [sample_record(at, level=60 if at < 3 else -40, flags=["dead"] * (at == 3)) for at in range(4)]
    summary = summary_of(records + records[:2])
    (view,) = summary["views"]
    assert [view["figures"][name] for name in ("windows", "LAeq", "coverage", "dead")] == [3, 60, 75, 1]
    assert "counted once: 2." in summary["notes"][0]


def test_windows_off_the_clocks_tens_leave_no_false_gap():
    jitter = [timedelta(seconds=9.99 + 0.02 * (at % 2)) for at in range(20)]
    (view,) = summary_of([sample_record(at, first=NOON + late) for at, late in enumerate(jitter)])["views"]
    assert (view["figures"]["coverage"], view["outages"]) == (100, [])


def test_a_clock_from_before_the_sync_does_not_stretch_the_report():
    boot = sample_record(9, first=datetime(1970, 1, 2, tzinfo=timezone.utc), clock="unsynced")
    summary = summary_of([boot, sample_record(0), sample_record(1)])
    assert summary["views"][0]["last"] - summary["views"][0]["first"] == 20
    assert summary["views"][0]["figures"]["windows"] == 3 and "by time: 1." in summary["warnings"][0]


def test_loud_is_judged_for_each_node_on_its_own():
    records = [
        sample_record(at, {"Siren" if at >= 18 else "Car": 0.9}, base + at, node=node)
        for node, base in [("quiet", 30), ("busy", 70)]
        for at in range(20)
    ]
    fleet = summary_of(records)["views"][0]
    assert [each["label"] for each in fleet["classes"]] == ["Car", "Siren"]
    assert [fleet["loud"][key] for key in ("labels", "loud", "rest")] == [
        ["Siren", "Car", ""], [100, 0, 0], [0, 100, 0],
    ]  # fmt: skip


def test_a_bus_gets_a_route_and_stays_out_of_the_fleets_lden():
    pole, bus = (
        hourly([50] * 24, position=Position(lat=0, lon=179.9999, source="gps")),
        hourly([80] * 24, node="bus"),
    )
    pole[3] = pole[3].model_copy(update={"position": Position(lat=0, lon=-179.9999, source="gps")})
    for at, record in enumerate(bus):
        bus[at] = record.model_copy(update={"position": Position(lat=at / 1000, lon=179.9, source="gps")})
    fleet, moving, fixed = summary_of(pole + bus)["views"]
    assert (moving["figures"]["moving"], fixed["figures"]["moving"]) == (True, False)
    assert len(fleet["route"]["spots"]) == 24 and den(fleet) == den(fixed)


@pytest.mark.slow
@settings(max_examples=15)
@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "index": st.integers(0, 50_000),
                "node": st.sampled_from("ab"),
                "unit": st.sampled_from(["dBFS", "dB SPL"]),
                "first": st.sampled_from([NOON, None]),
                "clock": st.sampled_from(["ntp", "unsynced"]),
                "duration_s": st.sampled_from([0, 1e-5, 10]),
                "flags": st.sampled_from([[], ["stuck"]]),
                "scores": st.sampled_from([{}, {"Car": 1}]),
                "position": st.sampled_from(
                    [None, *(Position(lat=n, lon=2 * n, source="gps") for n in (-90, 1))]
                ),
            }
        ),
        max_size=8,
    )
)
def test_any_mix_of_records_gives_a_summary_that_is_valid_json(fields):
    records = [sample_record(id="sound", first=None), *(sample_record(**each) for each in fields)]
    assert json.loads(json.dumps(summary_of(records), allow_nan=False))["views"]


@pytest.mark.slow
def test_two_hundred_nodes_over_a_month_stay_under_10_mb():
    windows = [
        window | {"start": (NOON + timedelta(hours=at * 2.15)).isoformat()}
        for node in range(200)
        for at, window in enumerate(simulate(node, 0.04, every_class=True))
    ]
    assert len(render_page(summary_of(windows), "Fleet").encode()) < 10e6


def test_mosquitto_subs_output_with_topics_and_other_messages_reads_as_the_records(tmp_path):
    lines = [f"geoat/-pole/windows {line}" for line in json_lines(RECORDS).splitlines()]
    others = ["geoat/-pole/status online", 'geoat/-pole/events {"schema": 1, "label": "Car", "LAeq": 3}', ""]
    others.append('geoat/-pole/state {"tags": {"Car": 0.9}, "unit": "dBFS", "LAeq": -41, "LAFmax": -33}')
    with gzip.open(tmp_path / "capture.gz", "wt", encoding="utf-8-sig", newline="\r\n") as file:
        file.write("\n".join(others + lines))
    assert read(tmp_path / "capture.gz") == (summary_of(RECORDS), Damage())


@pytest.mark.parametrize(("delimiter", "title"), [(",", ""), (";", "sep=;\n"), ("\t", "May\n\n")])
def test_our_csv_reads_as_the_records_even_after_a_spreadsheet_saved_it(tmp_path, delimiter, title):
    path = tmp_path / "records.csv"
    with replay_pipeline(path, {}) as (pipeline, _):
        for record in RECORDS:
            pipeline.take(record)
    rows = list(csv.reader(path.read_text().splitlines()))
    if delimiter == ";":
        rows = [[re.sub(r"^(-?\d+)\.(\d+)$", r"\1,\2", cell) for cell in row] for row in rows]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        file.write(title)
        csv.writer(file, delimiter=delimiter).writerows([*rows, [""] * 5])
    assert read(path) == (summary_of(RECORDS), Damage())


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "found no records"),
        (json_lines(RECORDS).encode("utf-16"), "not UTF-8"),
        (json_lines(RECORDS).replace('"schema":1', '"schema":2').encode(), "newer geoat"),
        (
            json_lines(RECORDS).replace('Z"', '"').encode(),
            "line 1: start: it must be a date and time with a zone",
        ),
        (b"id,label,duration_s,LAeq\n", "has no column"),
        (f"{CSV_HEADER}1,a,n,46146.5,10,ntp,,,,,m,dBFS,-1,-1,-1".encode(), "line 2: start: "),
        (f"{CSV_HEADER}1,a,n,,10,ntp,60,,,,m,dBFS,-1,-1,-1".encode(), "line 2: lon: "),
        (f"{CSV_HEADER}2,a,n,,10,ntp,,,,,m,dBFS,-1,-1,-1".encode(), "newer geoat"),
        (f"{CSV_HEADER}1,a,n,,10,ntp,,,Lärm,,m,dBFS,-1,-1,-1".encode("cp1252"), "not UTF-8"),
        (b"{" * (2 << 20), "over 1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_input_is_refused_with_its_cause(tmp_path, content, problem):
    (tmp_path / "input").write_bytes(content)
    with pytest.raises(InputError, match=problem):
        read(tmp_path / "input")


def test_a_damaged_line_costs_only_itself_and_the_exit_code(tmp_path):
    result = edge("report", "-", input=json_lines(RECORDS)[:-50], cwd=tmp_path)
    assert_one_line_error(result, "line 12: it is not one whole JSON object")
    summary = embedded(tmp_path / "report.html")
    assert summary["views"][0]["figures"]["windows"] == 11 and "Damaged lines" in summary["warnings"][-1]


def test_bytes_that_a_power_cut_left_cost_only_their_lines(tmp_path):
    junk = b'\xff\x93\n\0\0\0\n{"id": "\xc3", "level": 1}\n'
    (tmp_path / "a").write_bytes(junk.join(json_lines(part).encode() for part in (RECORDS[:5], RECORDS[5:])))
    summary, damage = read(tmp_path / "a")
    assert (summary, damage.lines) == (summary_of(RECORDS), 3) and "line 6" in damage.first


def test_joined_csvs_are_each_read_by_their_own_heading_and_events_passed_over(tmp_path):
    level = RECORDS[0].level.model_copy(update={"bands": {"1000": -60}})
    records = [RECORDS[0].model_copy(update={"level": level}), *RECORDS[1:]]
    for name, part in {"a": records[:1], "b": records[1:]}.items():
        with replay_pipeline(tmp_path / f"{name}.csv", {}, events=tmp_path / f"{name}-events.csv") as (
            pipeline,
            _,
        ):
            for record in part:
                pipeline.take(record)
    (tmp_path / "all").write_bytes(b"".join((tmp_path / f"{name}.csv").read_bytes() for name in "ab"))
    assert read(tmp_path / "all") == (summary_of(RECORDS), Damage())
    assert read(*tmp_path.glob("*.csv")) == (summary_of(RECORDS), Damage())


def test_two_recorders_under_one_name_get_a_warning():
    again = [sample_record(at, id=f"other/{at}") for at in range(2)]
    (warning,) = summary_of(again + [sample_record(at) for at in range(4)])["warnings"]
    assert "overlap another of their node, and count as well: 2." in warning
    assert summary_of([*again, sample_record(0, node="pole-2")])["warnings"] == []


@pytest.mark.slow
def test_a_page_is_replaced_only_on_request(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert_one_line_error(edge("report", "-", input=json_lines(RECORDS), cwd=tmp_path), "exists", 2)
    assert (tmp_path / "report.html").read_text() == "mine"
    assert edge("report", "-", "--overwrite", input=json_lines(RECORDS), cwd=tmp_path).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "value"),
    [
        *[("--timezone", "Helsinki"), ("--periods", "19,7,23"), ("--output", "a.csv")],
        *[("--from", "last Tuesday"), ("--title", "L\udce4rm")],
    ],
)
def test_a_wrong_flag_is_named(tmp_path, flag, value):
    assert_one_line_error(edge("report", "-", flag, value, input="", cwd=tmp_path), flag, 2)


@pytest.mark.slow
def test_a_replayed_drive_becomes_a_report_with_streets(tmp_path, tiny_model):
    place = [
        "--track",
        EXAMPLES / "bus.gpx",
        "--start",
        re.search("<time>(.*?)<", (EXAMPLES / "bus.gpx").read_text())[1],
    ]
    edge(
        "replay",
        EXAMPLES / "street.flac",
        "--model",
        tiny_model,
        *place,
        "--output",
        tmp_path / "a.csv",
        check=True,
    )
    edge(
        "report",
        "a.csv",
        "--map",
        EXAMPLES / "town.osm",
        "--timezone",
        "Asia/Kolkata",
        cwd=tmp_path,
        check=True,
    )
    summary = embedded(tmp_path / "report.html")
    view = summary["views"][0]
    lat = (view["sites"] or view["route"]["spots"])[0]["lat"]
    streets = [point for layer in summary["backdrop"].values() for point in layer["lat"] if point]
    assert min(streets) - 0.001 < lat < max(streets) + 0.001

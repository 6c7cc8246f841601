"""`import`, `export` and the other commands, as users run them."""

import base64
import csv
import gzip
import json
import re
import subprocess
from datetime import timedelta
from types import SimpleNamespace

import duckdb
import pytest
from starlette.testclient import TestClient

from geoat_edge.core.messages import Tag
from geoat_hub import nodes, views
from geoat_hub.transfer import exporting
from geoat_hub.transfer.importing import import_files
from geoat_hub.web.app import make_app
from tests.hub.support import Hub, alert, feed, open_hub, write_lines
from tests.support.messages import LEVEL, START, event, health, record
from tests.support.processes import BIN, assert_one_line_error, edge
from tests.support.shared import REPOSITORY

ODD_TAGS = [Tag(label='=cmd|"x";y', score=0.5), Tag(label="<b>Töölö</b>", score=0.4)]
PERIOD = {"from": "2027-01-02", "to": "2027-01-02"}


def client_of(hub):
    return TestClient(make_app(hub), base_url="http://127.0.0.1/api/v1")


def download(hub, what, form, **query):
    answer = client_of(hub).get("/export", params={"what": what, "format": form} | PERIOD | query)
    assert answer.status_code == 200 and "attachment" in answer.headers["content-disposition"], answer.text
    return answer


def lines(hub, what):
    return [json.loads(line) for line in download(hub, what, "jsonl").content.splitlines()]


def content(page):
    """What a report draws; its page holds that compressed."""
    return json.loads(gzip.decompress(base64.b64decode(re.search(r"H4sI[\w+/=]{100,}", page)[0])))


@pytest.fixture
def hub(tmp_path):
    hub = open_hub(tmp_path, timezone="Europe/Helsinki")
    rich = LEVEL.model_copy(update={"LAeq_1s": [-41.2, -40.0], "bands": {"31.5": -60.1, "1000": -50.5}})
    feed(hub, record(0, tags=ODD_TAGS), record(1, position=None, tags=[], flags=["clipped", "gap"]))
    hub.store.empty_inbox()
    feed(hub, record(2, "-pole", level=rich, scores={"Tram": 0.9}), event(0, label="@x"), alert(0), health())
    return hub


@pytest.mark.slow
@pytest.mark.parametrize("form", ["jsonl", "csv", "geojson"])
def test_what_is_exported_imports_as_the_same_records(hub, tmp_path, form):
    other = open_hub(tmp_path / "other", timezone="Europe/Helsinki")
    for what, count in {"windows": 3, "events": 1}.items():
        (file := tmp_path / f"{what}.{form}").write_bytes(download(hub, what, form).content)
        tally = import_files(other, [file, file])
        assert (tally.added[what], tally.repeats, tally.damage.first) == (count, count, "")
        assert lines(other, what) == lines(hub, what)
    assert not list((hub.folder / "tmp").iterdir())


def test_names_and_labels_stay_text_in_a_spreadsheet(hub):
    nodes.rename(hub, "pole-17", "=HYPERLINK(1)")
    for what in ("windows", "events", "alerts", "health", "nodes", "alert-list", "period", "sites"):
        rows = list(csv.reader(download(hub, what, "csv").text.splitlines()))
        assert len(rows) > 1
        for cell in (cell for row in rows for cell in row if cell.startswith(("=", "+", "-", "@"))):
            float(cell)


def test_places_parquet_and_the_report(hub, tmp_path):
    features = download(hub, "windows", "geojson", node="pole-*").json()["features"]
    assert [each["geometry"] and each["geometry"]["coordinates"] for each in features] == [
        [24.938421, 60.169912],
        None,
    ]
    assert download(hub, "windows", "geojson", to="2027-01-02T01:00").json()["features"] == []
    assert (
        download(hub, "nodes", "geojson", node="-pole").json()["features"][0]["geometry"]["type"] == "Point"
    )
    (file := tmp_path / "out.parquet").write_bytes(download(hub, "windows", "parquet").content)
    assert duckdb.sql(f"SELECT count(*), max(bands['1000']) FROM '{file}'").fetchall() == [(3, -50.5)]
    page = download(hub, "period", "html", title="<i>Sheet</i>").text
    assert "&lt;i&gt;Sheet" in page and "<b>Töölö" not in page
    assert {"pole-17", "-pole"} <= {view["node"] for view in content(page)["views"]}


@pytest.mark.slow
def test_one_record_from_2000_does_not_stretch_a_report_which_says_so(hub, tmp_path):
    feed(hub, record(7, start=START.replace(year=2000)))
    said = Hub(hub.folder.parent).run("export", "--output", page := tmp_path / "all.html").stderr
    report = content(page.read_text())
    whole, (warning,) = report["views"][0], report["warnings"]
    assert (whole["first"], whole["last"]) == (START.timestamp(), START.timestamp() + 30)
    assert "as on 2000-01-02, left out of figures by time: 1." in warning and warning in said


def test_a_parquet_file_is_refused_by_name(hub, tmp_path):
    (file := tmp_path / "out.parquet").write_bytes(download(hub, "windows", "parquet").content)
    assert "is Parquet; export it" in import_files(hub, [file]).damage.first


def test_a_download_is_bounded(hub, monkeypatch):
    monkeypatch.setattr(exporting, "MOST_RECORDS", 2)
    answer = client_of(hub).get("/export", params=PERIOD)
    assert answer.status_code == 400 and "geoat-hub export" in answer.json()["error"]


def test_a_subscribers_archive_is_imported_and_its_damage_is_named(tmp_path):
    hub = open_hub(tmp_path, notify=("json://127.0.0.1:1",))
    kept = [f"geoat/pole-17/x {each.model_dump_json()}" for each in (record(0), event(0), alert(0), health())]
    kept += ["geoat/pole-17/status online", '{"id": "cut', record(1, start=None).model_dump_json()]
    (archive := tmp_path / "may.jsonl.gz").write_bytes(gzip.compress("\n".join(kept).encode()))
    (labels := tmp_path / "labels.txt").write_text("0.000\t10.000\tSiren\n")
    tally = import_files(hub, [archive, tmp_path / "missing.csv", labels])
    assert tally.added == dict.fromkeys(("windows", "events", "alerts", "health"), 1)
    assert tally.damage.lines == 4 and "may.jsonl.gz, line 6" in tally.damage.first
    assert not hub.database.rows("SELECT * FROM notices")


def test_a_dead_node_is_missed_but_not_one_that_is_yet_to_come_or_retired(hub, monkeypatch):
    monkeypatch.setattr(views, "time", SimpleNamespace(time=(START + timedelta(days=90)).timestamp))
    feed(hub, record(0, "new", start=START + timedelta(days=1)), record(0, "replayed", file="a.wav"))
    feed(hub, ("geoat/-pole/status", b""))

    def counted(day):
        view = client_of(hub).get("/period", params={"from": day, "to": day}).json()
        return [row["node"] for row in view["nodes"]]

    assert set(counted("2027-01-02")) == {"-pole", "pole-17", "replayed"}
    assert counted("2027-01-03") == ["new", "pole-17", "replayed"]
    assert counted("2027-03-01") == ["new", "pole-17"]


@pytest.mark.slow
def test_the_commands_work_while_the_hub_serves(tmp_path, tiny_model):
    files = tmp_path / "records.csv", tmp_path / "events.jsonl"
    replay = edge(
        "replay", REPOSITORY / "examples/street.flac", "--model", tiny_model, "--node", "pole-12",
        "--start", "2027-01-02T12:00:00Z", "--output", files[0], "--events", files[1],
    )  # fmt: skip
    assert replay.returncode == 0, replay.stderr
    with Hub(tmp_path, "--timezone", "Europe/Helsinki") as hub:
        assert "added 3 windows" in hub.run("import", *files).stderr
        piped = write_lines(tmp_path / "more.jsonl", [record(0), record(1, start=None)]).read_text()
        assert_one_line_error(hub.run("import", "-", input=piped, check=False), "without a time")
        hub.run("name", "pole-12", "Market square")
        assert [row["name"] for row in hub.get("/nodes")["nodes"]] == ["Market square", None]

        out = tmp_path / "two-o-clock.csv"
        hub.run("export", "--node", "pole-1*", "--from", "2027-01-02 14:00:10", "--output", out)
        starts = [row["start"] for row in csv.DictReader(out.read_text().splitlines())]
        assert starts == ["2027-01-02T12:00:10.000Z", "2027-01-02T12:00:20.000Z"]
        assert_one_line_error(hub.run("export", "--output", out, check=False), "--overwrite", 2)
        hub.run("export", "--output", page := tmp_path / "all.html")
        assert content(page.read_text())["names"] == {"pole-12": "Market square"}

        assert_one_line_error(hub.run("erase", "pole-12", input="", check=False), "--yes", 2)
        hub.run("erase", "pole-12", "--yes")
        assert [row["node"] for row in hub.get("/nodes")["nodes"]] == ["pole-17"]
    missing = Hub(tmp_path / "typo").run("export", "--output", tmp_path / "x.csv", check=False)
    assert_one_line_error(missing, "there is no hub", 2)


def test_the_unit_is_valid_and_confined(tmp_path):
    unit = tmp_path / "geoat-hub.service"
    unit.write_text((REPOSITORY / "systemd" / unit.name).read_text().replace("/opt/geoat/bin", str(BIN)))
    for check in (["verify", "--recursive-errors=no"], ["security", "--offline=true", "--threshold=20"]):
        subprocess.run(["systemd-analyze", *check, unit], check=True, capture_output=True)

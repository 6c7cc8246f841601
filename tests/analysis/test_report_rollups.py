"""A view from stored roll-ups says what one from the windows says."""

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from geoat_edge.analysis import sums
from geoat_edge.analysis.calendar import Calendar
from geoat_edge.analysis.database import Database, connect
from geoat_edge.analysis.period import period
from geoat_edge.analysis.reading import read_into
from geoat_edge.analysis.rollups import roll_ups
from geoat_edge.analysis.routes import routes
from geoat_edge.analysis.selection import Selection
from tests.support.reports import at, json_lines
from tests.support.sample_records import sample_record

FIRST = datetime(2026, 10, 23, tzinfo=timezone.utc)  # Europe's clocks go back two days later


@dataclass
class Stored:
    db: Database
    calendar: Calendar
    rolled_up: bool = True

    def table(self, name, nodes, first, last):
        return name


def records():
    for n in (*range(2000), *range(2100, 7200)):
        tags, level = {"Car": 0.9} | ({"Siren": 0.8} if n % 17 == 0 else {}), 40 + n * 7919 % 3001 / 100
        fields = {"first": FIRST + timedelta(seconds=40 * n), "flags": ["dead"] * (5000 < n < 5050)}
        yield sample_record(n, tags, level, node="pole", position=at(n % 5), **fields)
        yield sample_record(
            n, tags, level + 9, node="bus", position=at(200 * (n % 12), speed_m_s=n % 12), **fields
        )


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["Europe/Helsinki", "Asia/Kathmandu"])
def test_roll_ups_made_in_pieces_give_the_figures_of_the_windows(tmp_path, monkeypatch, zone):
    (tmp_path / "records").write_text(json_lines(records()))
    first, calendar = FIRST.timestamp(), Calendar(ZoneInfo(zone))
    selection = Selection(("bus", "pole", "silent"), first + 5025, first + 340_010, limit=60)
    with connect(tmp_path) as db:
        read_into(db, "windows", [tmp_path / "records"], tmp_path)
        pieces = [f"(FROM windows WHERE (epoch(start) % 86400 < 30000) = {early})" for early in (True, False)]
        one, other = (roll_ups(piece, calendar, first, first + 400_000) for piece in pieces)
        for name in one:
            db.execute(f"CREATE TABLE {name} AS ({one[name]}) UNION ALL ({other[name]})")
        source, views = Stored(db, calendar), []
        for most in (1e9, 0):
            monkeypatch.setattr(sums, "_MAX_WINDOWS", most)
            views.append((period(source, selection), routes(source, selection, "night", 15, 30)))
    (exact, exact_route), (rolled, rolled_route) = views
    assert exact["timeline"]["step_s"] == 900 and rolled["loud"] is None
    for field in ("figures", "nodes", "classes", "hours", "daily", "sites", "outages"):
        assert rolled[field] == exact[field], field
    assert rolled["loudest"][0] == exact["loudest"][0]
    assert [outage["cause"] for outage in rolled["outages"]].count("dead microphone") == 2
    assert rolled_route["spots"] == exact_route["spots"] and len(exact_route["spots"]) == 4

"""What the hub counts as missed: neither the time before a node came, nor what it has deleted itself."""

import time
from datetime import datetime, timedelta, timezone

import pytest

from geoat_edge.core.errors import UsageError
from geoat_hub import upkeep, views
from tests.hub.support import feed, open_hub
from tests.support.messages import record

HOUR = timedelta(hours=1)
MIDNIGHT = datetime.now(timezone.utc).replace(hour=0, minute=0, second=0, microsecond=0) - 24 * HOUR


def minutes(node, since, until, first=MIDNIGHT):
    return [record(n, node, start=first + timedelta(seconds=10 * n)) for n in range(6 * since, 6 * until)]


def view(hub, first, last, node="*"):
    query = views.Query(node=node, first=first.isoformat(), last=last.isoformat())
    return views.period(hub, views.select(hub, query))


def test_a_node_is_missed_only_from_its_first_message_on(tmp_path):
    hub = open_hub(tmp_path)
    feed(hub, *minutes("old", 0, 60), *minutes("new", 40, 45), *minutes("new", 50, 60))
    fleet = view(hub, MIDNIGHT - 24 * HOUR, MIDNIGHT + HOUR)
    assert fleet["first"] == MIDNIGHT.timestamp()
    assert [(gap["node"], gap["end"] - gap["start"]) for gap in fleet["outages"]] == [("new", 300)]
    assert {row["node"]: row["coverage"] for row in fleet["nodes"]} == {"new": 75, "old": 100}
    assert fleet["figures"]["coverage"] == round(100 * 75 / 80, 1)
    alone = view(hub, MIDNIGHT, MIDNIGHT + HOUR, "new")
    assert (alone["first"], alone["figures"]["coverage"]) == (MIDNIGHT.timestamp() + 2400, 75)


def test_days_that_retention_deleted_are_no_outage(tmp_path):
    hub = open_hub(tmp_path, keep_days=3)
    kept = datetime.fromisoformat(f"{upkeep.first_kept_day(hub)}T00:00+00:00")
    feed(hub, record(9999, "pole", start=kept - 240 * HOUR), *minutes("pole", 0, 60, kept))
    found = view(hub, kept - 48 * HOUR, kept + HOUR)
    assert (found["first"], found["figures"]["coverage"], found["outages"]) == (kept.timestamp(), 100, [])
    with pytest.raises(UsageError, match=f"keeps no records from before {kept.date()}"):
        view(hub, kept - 48 * HOUR, kept - HOUR)


def test_the_future_is_no_outage(tmp_path):
    hub = open_hub(tmp_path)
    feed(hub, *minutes("pole", 0, 5))
    later = MIDNIGHT + 72 * HOUR
    assert all(gap["end"] <= time.time() for gap in view(hub, MIDNIGHT, later)["outages"])
    with pytest.raises(UsageError, match="has not begun"):
        view(hub, later, later + HOUR)
    selection = views.select(
        hub, query := views.Query(first=later.isoformat(), last=(later + HOUR).isoformat())
    )
    with pytest.raises(UsageError, match="has not begun"):
        views.report(hub, selection, "Report", None, [])
    assert views.alert_list(hub, selection, query, 10) == []


def test_records_ahead_of_the_hubs_clock_are_still_shown(tmp_path):
    hub, later = open_hub(tmp_path), MIDNIGHT + 72 * HOUR
    feed(hub, record(0, "pole", start=later))
    assert view(hub, later, later + HOUR)["first"] == later.timestamp()
    selection, warnings = views.select_all(hub, views.Query(), as_view=True)
    assert "Report" in views.report(hub, selection, "Report", None, warnings)

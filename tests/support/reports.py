"""Records in, and a report's content out."""

import base64
import gzip
import json
import re
import tempfile
from datetime import datetime, timezone
from pathlib import Path
from zoneinfo import ZoneInfo

from geoat_edge.analysis.calendar import Calendar
from geoat_edge.core.messages import Position
from geoat_edge.report.records import open_records
from geoat_edge.report.summary import summarise
from tests.support.sample_records import sample_record

HELSINKI = ZoneInfo("Europe/Helsinki")
SEVEN = datetime(2026, 5, 4, 7, tzinfo=HELSINKI)


def json_lines(records):
    return "".join((json.dumps(r) if isinstance(r, dict) else r.model_dump_json()) + "\n" for r in records)


def read(*paths, zone=HELSINKI, periods=(7, 19, 23)):
    """The summary, and the damage."""
    with open_records(paths, Calendar(zone, periods), Path(tempfile.gettempdir())) as found:
        summary = summarise(found, found.select())
        return summary | {"warnings": found.warnings, "notes": found.notes}, found.damage


def summary_of(records, **calendar):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "records.jsonl")).write_text(json_lines(records))
        summary, damage = read(path, **calendar)
    assert not damage.lines, damage
    return summary


def embedded(page):
    packed = re.search(r'type="application/gzip">(.*?)</script>', page.read_text("utf-8"))[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def den(view):
    return [view.get("figures", view)[name] for name in ("Lday", "Levening", "Lnight", "Lden")]


def hourly(levels, first=SEVEN, **fields):
    """One window in each hour."""
    return [
        sample_record(360 * hour, level=level, first=first.astimezone(timezone.utc), **fields)
        for hour, level in enumerate(levels)
    ]


def at(north_m, east_m=0, **fields):
    """A position near Helsinki's centre."""
    lat, lon = round(60.17 + north_m / 111_320, 6), round(24.94 + east_m / 55_400, 6)
    return Position(lat=lat, lon=lon, source="gps", **fields)

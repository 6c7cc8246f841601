"""Messages of a realistic size, and waits on a publisher, for tests and benchmarks of delivery."""

from datetime import datetime, timedelta, timezone

from geoat_edge.core.messages import Delivery, Event, Health, Level, Position, Record, Tag
from tests.support.processes import wait_until

START = datetime(2027, 1, 2, 8, 15, 30, tzinfo=timezone.utc)
POSITION = Position(lat=60.169912, lon=24.938421, source="gps", age_s=0.4)
LEVEL = Level(
    unit="dBFS", LAeq=-41.2, LCeq=-35.1, LZeq=-33.9, LAFmax=-33.4, LCpeak=-17.5, LA10=-38.3, LA90=-46.8
)
MODEL = "starter-1a2b3c4d"


def record(number, node="pole-17", **changes):
    fields = {
        "id": f"{node}/3f9c2a/{number}", "node": node, "start": START + timedelta(seconds=10 * number),
        "duration_s": 10.0, "clock": "ntp", "position": POSITION, "context": "fresh", "level": LEVEL,
        "tags": [Tag(label="Tram", score=0.912), Tag(label="Speech", score=0.643)], "flags": [],
        "model": MODEL,
    }  # fmt: skip
    return Record(**fields | changes)


def event(number, node="pole-17", **changes):
    fields = {
        "id": f"{node}/3f9c2a/{number}/Tram", "node": node, "label": "Tram", "start": START,
        "end": START + timedelta(seconds=30), "duration_s": 30.0, "clock": "ntp", "position": POSITION,
        "peak_score": 0.912, "unit": "dBFS", "LAeq": -41.2, "LAFmax": -33.4, "model": MODEL,
    }  # fmt: skip
    return Event(**fields | changes)


def health(node="pole-17", **changes):
    fields = {
        "node": node, "time": START, "clock": "ntp", "version": "0.1.0", "uptime_s": 86400.0, "faults": [],
        "windows": 8640, "last_window_age_s": 3.2, "latency_ms": 61.0, "model": MODEL, "backend": "cpu",
        "audio_gaps": 0, "dropped_windows": 0, "fix_age_s": 0.4, "context": "fresh", "map_coverage": 1.0,
        "unknown_tags": 0, "memory_mb": 212.0, "temperature_c": 48.5,
        "delivery": Delivery(connected=True, queued=0, refused=0, dropped=0, durable=True, faults=[]),
    }  # fmt: skip
    return Health(**fields | changes)


def ids(numbers):
    return [record(number).id for number in numbers]


def wait_connected(publisher):
    wait_until(lambda: publisher.delivery().connected, what="a connection")


def wait_fault(publisher, text):
    wait_until(lambda: any(text in fault for fault in publisher.delivery().faults), what=repr(text))

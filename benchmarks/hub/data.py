"""A simulated fleet's records, made in bulk and stored as `import` stores them."""

import time
from datetime import datetime, timezone

from geoat_edge.analysis.calendar import DAY_S
from geoat_edge.core.messages import Alert, Tag
from geoat_hub import alerts
from geoat_hub.hub import Hub
from geoat_hub.nodes import Latest
from geoat_hub.settings import ServeSettings
from geoat_hub.store.layout import day_of, parquet
from geoat_hub.store.tables import WINDOWS
from geoat_hub.store.writing import DayWriter
from geoat_hub.transfer import shapes

ZONE = "Europe/Helsinki"
FIRST = int(datetime(2026, 5, 1, tzinfo=timezone.utc).timestamp())
# For each class: its busiest hour, and how often it is heard then.
HABITS = {
    "Car": (13, 0.6), "Bus": (12, 0.15), "Truck": (9, 0.1), "Tram": (14, 0.15), "Speech": (18, 0.35),
    "Bird sounds": (4, 0.4), "Music": (22, 0.15), "Footsteps": (15, 0.2), "Dog": (19, 0.05),
    "Siren": (16, 0.01),
}  # fmt: skip


def node_name(number):
    """Every fifth node rides a bus."""
    return f"{'bus' if number % 5 == 4 else 'pole'}-{number}"


def _chance(salt):
    """From 0 to 1, and the same for a window in every run."""
    return f"((seed * {hash((salt, 1)) % 2**30 * 2 + 1} % 2147483647) / 2147483647)"


def day_of_windows(nodes, day):
    """Every number is noisy, and is rounded as a node rounds it. Each node misses some minutes a day."""
    heard = ", ".join(
        f"CASE WHEN {_chance(20 + at)} < {often} * (1 - abs((hour + {36 - peak}) % 24 - 12) / 13) "
        f"THEN '{label}' END"
        for at, (label, (peak, often)) in enumerate(HABITS.items())
    )
    offsets = {"LCeq": 6, "LZeq": 8, "LAFmax": 4, "LCpeak": 20, "LA10": 0.5, "LA90": -7}
    levels = ", ".join(
        f"round(level + {offset} + 5 * {_chance(at)}, 2) AS {name}"
        for at, (name, offset) in enumerate(offsets.items())
    )
    seconds = ", ".join(f"round(level - 4 + 7 * {_chance(40 + at)}, 1)" for at in range(10))
    return f"""
        WITH ticks AS (
            SELECT n, i, bus, node, run, (hash(n, i) >> 33)::BIGINT AS seed, i // 360 % 24 AS hour,
                i * 0.0171 + n AS turn
            FROM (SELECT n, n % 5 = 4 AS bus, concat(if(bus, 'bus-', 'pole-'), n) AS node,
                    concat(node, '/', md5(node)[:12], '/') AS run FROM range({nodes}) AS a(n)),
                range({day * 8640}, {(day + 1) * 8640}) AS b(i)
            WHERE (i + n * 997) % 8000 > 20),
        sounds AS (
            SELECT *, list_filter([{heard}], lambda label: label IS NOT NULL) AS tags,
                44 + n % 13 + 5 * cos((hour - 12) * pi() / 12) + 8 * {_chance(10)} + 2 * len(tags) AS level
            FROM ticks)
        SELECT run || i AS id, node, 10.0::DOUBLE AS duration_s, 'ntp' AS clock, 'fresh' AS context,
            make_timestamptz(({FIRST} + 10 * i) * 1000000 + (n * 37 + seed % 4) * 1000) AS start,
            round(60.17 + if(bus, 0.015 * sin(turn) + 5e-5 * {_chance(11)}, 0.002 * (n // 15)) + n * 1e-4,
                7) AS lat,
            round(24.94 + if(bus, 0.04 * cos(turn) + 1e-4 * {_chance(12)}, 0.004 * (n % 15)), 7) AS lon,
            if(bus, 'gps', 'fixed') AS position_source,
            if(bus, round({_chance(13)}, 1), NULL) AS position_age_s,
            if(bus, round(13 * {_chance(14)}, 1), NULL) AS speed_m_s,
            if(bus, round(2 + 6 * {_chance(15)}, 1), NULL) AS accuracy_m,
            tags, [(5000 + hash(seed, label) % 5000) / 10000 FOR label IN tags] AS tag_scores,
            'dB SPL' AS unit, round(level, 2) AS LAeq, {levels}, [{seconds}] AS LAeq_1s,
            []::VARCHAR[] AS flags, 'starter-1a2b3c4d' AS model
        FROM sounds"""


def simulated_alerts(nodes, days):
    """Four a day from each node."""
    for number in range(nodes):
        for at in range(4 * days):
            start = datetime.fromtimestamp(FIRST + at * DAY_S // 4 + number * 60, timezone.utc)
            yield Alert(
                id=f"{node_name(number)}/{at}/end", node=node_name(number), rule="loud", state="end",
                time=start, start=start, duration_s=60, clock="ntp", position=None,
                tags=[Tag(label="Music", score=0.9)], unit="dB SPL", LAeq=70 + at % 7, LAFmax=80 + at % 9,
            )  # fmt: skip


def fill(folder, nodes, days):
    """Makes a hub's folder, unless an earlier run has."""
    hub = Hub(ServeSettings(data=folder, timezone=ZONE), create=True)
    if hub.recall("filled") == f"{nodes} x {days}":
        return hub
    stored, began, layout = 0, time.process_time(), hub.store.layout
    with hub.store.cursor() as db, layout.writing():
        db.execute("SET threads = 1")  # more take more CPU in all
        for day in range(days):
            made = f"(FROM ({day_of_windows(nodes, day)}) UNION ALL BY NAME FROM {WINDOWS.empty})"
            stored += DayWriter(db, layout, day_of(FIRST + day * DAY_S)).add(WINDOWS, made)
        last_day, end = parquet(layout.files(WINDOWS, layout.days(WINDOWS)[-1:])), FIRST + days * DAY_S
        newest = f"(FROM {last_day} WHERE {WINDOWS.between(end - 300, end)})"
        records = db.execute(f"SELECT node, epoch(start), {shapes.message(WINDOWS)} FROM {newest}").fetchall()
    with hub.database.writing() as sql:
        latest = Latest(sql, time.time())
        for node, last, record in records:
            latest.hear_imported(node, FIRST, last, record)
        latest.save()
        for alert in simulated_alerts(nodes, days):
            alerts.keep(sql, alert, alert.model_dump_json())
    hub.remember("filled", f"{nodes} x {days}")
    print(
        f"made, stored and rolled up {stored:,} windows in {time.process_time() - began:.0f} CPU s",
        flush=True,
    )
    return hub

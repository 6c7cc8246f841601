"""The numbers behind each chart. A `key` is SQL for what keeps views apart: `node`, or a constant."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from geoat_edge.analysis import rollups
from geoat_edge.analysis.calendar import HOUR_S
from geoat_edge.analysis.database import Database, Row, literal, rows
from geoat_edge.analysis.sums import Sums, decibels

MAX_CLASSES = 30
LOUD_SHARE = 0.1
LOUDEST = 8
SAME_MOMENT_S = 120


def grouped(found: Iterable[Row], key: str = "key", keep: bool = False) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in found:
        groups[row[key] if keep else row.pop(key)].append(row)
    return groups


def _share(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 1) if whole else None


def steps(sums: Sums, unit: str, step_s: int | None, key: str = "''") -> str:
    """A query for the levels in each step that has sound."""
    spans = sums.stepped(sums.tables["spans"], step_s)
    return f"""
        SELECT {key} AS key, step, arg_min(opens, t) AS start,
            {f"arg_max(opens, t) + {step_s}" if step_s else "max(until)"} AS "end",
            sum(seconds) AS seconds, sum(energy) AS energy, {decibels()} AS LAeq, max(LAFmax) AS LAFmax,
            -- Percentiles do not add up as energy does, so this is a plain mean of each window's.
            sum(background) / nullif(sum(seconds), 0) AS LA90
        FROM {spans} WHERE unit = {literal(unit)} AND NOT missing GROUP BY key, step"""


def class_steps(sums: Sums, unit: str, step_s: int | None, key: str = "''") -> str:
    return f"""
        SELECT {key} AS key, step, label, sum(seconds) AS seconds, sum(energy) AS energy
        FROM {sums.stepped(sums.tables["classes"], step_s)} WHERE unit = {literal(unit)} GROUP BY ALL"""


def timeline(sums: Sums, unit: str, step_s: int | None, labels: list[str]) -> Row:
    db = sums.source.db
    found = rows(db, f"{steps(sums, unit, step_s)} ORDER BY step")
    place = {row["step"]: at for at, row in enumerate(found)}
    heard = {label: [0] * len(found) for label in labels}
    for _, step, label, time, _ in db.execute(class_steps(sums, unit, step_s)).fetchall():
        if label in heard and time:
            # Rounded up, so that one siren in a long step still shows.
            heard[label][place[step]] = math.ceil(round(100 * time / found[place[step]]["seconds"], 4))
    return {
        "step_s": step_s,
        **{name: [row[name] for row in found] for name in ("start", "end")},
        **{
            name: [row[name] and round(row[name], 1) for row in found]
            for name in ("seconds", "LAeq", "LAFmax", "LA90")
        },
        "classes": list(heard.values()),
    }


def seconds(db: Database, windows: str, unit: str) -> Row:
    found = db.execute(f"""
        SELECT time + unnest(range(len(LAeq_1s))), unnest(LAeq_1s) FROM {rollups.sound(windows)}
        WHERE unit = {literal(unit)} ORDER BY 1""").fetchall()
    return {"start": [time for time, _ in found], "LAeq": [level for _, level in found]}


def classes(sums: Sums, unit: str, key: str) -> tuple[dict[str, list[Row]], dict[str, Row]]:
    """The commonest classes with their shares of the time and the energy; and the same by local hour."""
    hour, here = f"{sums.local()} // {HOUR_S} % 24", f"unit = {literal(unit)}"
    totals = f"""
        SELECT {key} AS key, {hour} AS hour, sum(seconds) AS seconds, sum(energy) AS energy,
            round({decibels()}, 1) AS LAeq
        FROM {sums.tables["spans"]} WHERE {here} AND NOT missing GROUP BY ALL"""
    heard = f"""
        SELECT key, label, sum(seconds) AS seconds, sum(energy) AS energy, list(hour) AS hours,
            list(seconds) AS times
        FROM (SELECT {key} AS key, label, {hour} AS hour, sum(seconds) AS seconds, sum(energy) AS energy
            FROM {sums.tables["classes"]} WHERE {here} GROUP BY ALL)
        GROUP BY ALL ORDER BY seconds DESC, label"""
    labels_of = grouped(rows(sums.source.db, heard))
    shares: dict[str, list[Row]] = defaultdict(list)
    by_hour = {}
    for each, own in grouped(rows(sums.source.db, totals)).items():
        time, energy = (sum(row[name] for row in own) for name in ("seconds", "energy"))
        labels, hours = labels_of[each][:MAX_CLASSES], {row["hour"]: row for row in own}
        shares[each] = [
            {"label": row["label"], "percent": _share(row["seconds"], time)}
            | {"energy_percent": _share(row["energy"], energy)}
            for row in labels
        ]
        day = [hours.get(hour, {"seconds": 0, "LAeq": None}) for hour in range(24)]
        times = [dict(zip(row["hours"], row["times"], strict=True)) for row in labels]
        by_hour[each] = {
            "LAeq": [row["LAeq"] for row in day],
            "classes": [
                [_share(of.get(at, 0), row["seconds"]) for at, row in enumerate(day)] for of in times
            ],
        }
    return shares, by_hour


def loudest(sums: Sums, unit: str, key: str) -> dict[str, list[Row]]:
    """The highest LAFmax values, each from a different moment."""
    candidates = f"""
        SELECT key, unnest(top, max_depth := 2) FROM (
            SELECT {key} AS key, min_by({{
                time: time, node: node, LAFmax: round(LAFmax, 1), LAeq: round(LAeq, 1), tags: tags,
                lat: lat, lon: lon, clipped: clipped}}, (-LAFmax, time, node), {LOUDEST * 25}) AS top
            FROM {sums.tables["moments"]} WHERE unit = {literal(unit)} GROUP BY ALL)"""

    def same(a: Row, b: Row) -> bool:
        timed = a["time"] is not None and b["time"] is not None
        return timed and a["node"] == b["node"] and abs(a["time"] - b["time"]) < SAME_MOMENT_S

    chosen: dict[str, list[Row]] = defaultdict(list)
    for row in rows(sums.source.db, candidates):
        own = chosen[row.pop("key")]
        if len(own) < LOUDEST and not any(same(row, other) for other in own):
            own.append(row)
    return chosen


def when_loud(sums: Sums, unit: str) -> tuple[dict[str, Row], Row | None]:
    """Each class's presence in a node's loudest tenth of windows, and in the rest: by node, and for all."""
    sound = f"(FROM {rollups.sound(str(sums.windows))} WHERE unit = {literal(unit)})"
    db = sums.source.db
    db.execute(f"""
        CREATE OR REPLACE TEMP TABLE loud_from AS
        SELECT node, min(LAeq) FILTER (louder < {LOUD_SHARE} * total - 1e-6 AND louder + n < total)
            AS threshold
        FROM (SELECT *, sum(n) OVER (PARTITION BY node) AS total,
                sum(n) OVER (PARTITION BY node ORDER BY LAeq DESC) - n AS louder
            FROM (SELECT node, round(LAeq, 2) AS LAeq, count(*) AS n FROM {sound} GROUP BY ALL))
        GROUP BY node""")
    judged = f"""(
        SELECT node, tags, duration_s, coalesce(LAeq > threshold - 0.005, false) AS loud
        FROM {sound} JOIN loud_from USING (node))"""
    found = db.execute(f"""
        SELECT node, loud, label, false, sum(duration_s)
        FROM (SELECT node, loud, duration_s, unnest(tags) AS label FROM {judged}) GROUP BY ALL
        UNION ALL SELECT node, loud, NULL, len(tags) = 0, sum(duration_s) FROM {judged} GROUP BY ALL""")
    # A label of None counts every window, and "" those with no tag.
    times: dict[str | None, Counter[tuple[str | None, bool]]] = defaultdict(Counter)
    for node, loud, label, untagged, time in found.fetchall():
        for owner in (node, None):
            times[owner].update({(label, loud): time} | ({("", loud): time} if untagged else {}))
    thresholds = dict(db.execute("FROM loud_from").fetchall())

    def chart(owner: str | None) -> Row:
        own = times[owner]
        labels = sorted({label for label, _ in own if label}, key=lambda label: (-own[label, True], label))
        shown = [*labels[:10], ""]
        shares = ([_share(own[label, loud], own[None, loud]) for label in shown] for loud in (True, False))
        return dict(zip(("loud", "rest"), shares, strict=True)) | {
            "labels": shown,
            "from": thresholds.get(owner),
        }

    charts = {owner: chart(owner) for owner, own in times.items() if own[None, True]}
    return {node: each for node, each in charts.items() if node is not None}, charts.get(None)

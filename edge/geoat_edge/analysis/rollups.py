"""Sums over windows, from which every view is made.

Each can be made from any part of the windows and joined with UNION ALL, since views sum them again.
"""

from geoat_edge.analysis.calendar import DAY_S, HOUR_S, Calendar
from geoat_edge.maps.grid import METRES_PER_DEGREE

VERSION = 2
CELL_M = 50
_PLACE_M = 100
# Where the bands of speed begin, in km/h.
SPEEDS = (0, 5, 15, 30, 50)
# A shorter break is no outage.
OUTAGE_S = 60
BY_STEP = ("spans", "classes", "levels", "moments")


def roll_ups(windows: str, calendar: Calendar, first: float, last: float) -> dict[str, str]:
    """A query for each roll-up of the relation `windows`, whose starts lie between `first` and `last`.

    All have the columns `node` and `t`. They hold for one `VERSION` and one `calendar.key`.
    """
    return {
        **by_step(windows, calendar.grain_s),
        **by_cell(windows, calendar, first, last, CELL_M),
        "places": places(windows),
        "runs": runs(windows),
    }


def measured(windows: str) -> str:
    return f"""(
        SELECT *, epoch_ms(start) / 1000 AS time, duration_s * exp(LAeq * ln(10) / 10) AS energy,
            len(flags) > 0 AND (list_contains(flags, 'dead') OR list_contains(flags, 'stuck')) AS dead,
            clock = 'unsynced' AS unsynced
        FROM {windows})"""


def sound(windows: str) -> str:
    return f"(SELECT * FROM {measured(windows)} WHERE NOT dead AND NOT unsynced)"


def by_step(windows: str, step_s: int | None) -> dict[str, str]:
    """Without a step, each window stands alone."""
    t = f"floor(time / {step_s}) * {step_s} AS t" if step_s else "time AS t"
    live = f"(SELECT *, {t} FROM {sound(windows)})"
    return {
        "spans": f"""
            SELECT node, unit, {t}, model, dead OR unsynced AS missing, unsynced, count(*) AS windows,
                sum(duration_s) AS seconds, sum(energy) AS energy, max(LAFmax) AS LAFmax,
                sum(LA90 * duration_s) AS background, max(time + duration_s) AS until,
                count_if(list_contains(flags, 'clipped'))::BIGINT AS clipped
            FROM {measured(windows)} GROUP BY ALL""",
        "classes": f"""
            SELECT node, unit, t, label, sum(duration_s) AS seconds, sum(energy) AS energy
            FROM (SELECT node, unit, t, duration_s, energy, unnest(tags) AS label FROM {live})
            GROUP BY ALL""",
        # Rounded up, so that `level > limit` is exact for a limit in whole decibels.
        "levels": f"""
            SELECT node, unit, t, ceil(LAeq)::SMALLINT AS level, sum(duration_s) AS seconds
            FROM {live} GROUP BY ALL""",
        "moments": f"""
            SELECT node, unit, t, LAFmax, unnest(arg_min({{
                time: time, LAeq: LAeq, tags: tags, lat: lat, lon: lon,
                clipped: list_contains(flags, 'clipped')}}, coalesce(time, 0)))
            FROM {live} AS w
            SEMI JOIN (SELECT node, unit, t, max(LAFmax) AS top FROM {live} GROUP BY ALL) AS m
                ON w.node = m.node AND w.unit = m.unit AND w.t IS NOT DISTINCT FROM m.t AND LAFmax = top
            GROUP BY node, unit, t, LAFmax""",
    }


def _on_grid(windows: str, cell_m: int) -> str:
    per_degree = METRES_PER_DEGREE / cell_m
    return f"""(
        SELECT *, floor(time / {DAY_S}) * {DAY_S} AS t, floor(lat * {per_degree})::INTEGER AS y,
            floor(lon * {per_degree} * cos(radians(y / {per_degree})))::INTEGER AS x
        FROM {sound(windows)} WHERE lat IS NOT NULL)"""


def places(windows: str) -> str:
    """Where each node was on each UTC day."""
    return f"""
        SELECT node, unit, t, y, x, count(*) AS windows, sum(lat) AS lat_sum, sum(lon) AS lon_sum,
            min(lat + lon) AS low, max(lat + lon) AS high, min(time) AS since, max(time) AS until
        FROM {_on_grid(windows, _PLACE_M)} GROUP BY ALL"""


def by_cell(windows: str, calendar: Calendar, first: float, last: float, cell_m: int) -> dict[str, str]:
    """By UTC day, square cell, part of the day and band of speed."""
    speed = " ".join(f"WHEN speed_m_s * 3.6 >= {least} THEN {least}" for least in SPEEDS[:0:-1])
    keys = "node, unit, t, y, x, part, speed"
    placed = f"""(
        SELECT *, {calendar.local("time", first, last)} // {HOUR_S} % 24 AS hour,
            ({calendar.part("hour")})::TINYINT AS part, (CASE {speed} ELSE 0 END)::TINYINT AS speed
        FROM {_on_grid(windows, cell_m)})"""
    return {
        "cells": f"""
            SELECT {keys}, count(*) AS windows, sum(duration_s) AS seconds, sum(energy) AS energy,
                max(LAFmax) AS LAFmax, sum(lat) AS lat_sum, sum(lon) AS lon_sum
            FROM {placed} GROUP BY ALL""",
        "cell_classes": f"""
            SELECT {keys}, label, sum(duration_s) AS seconds
            FROM (SELECT {keys}, duration_s, unnest(tags) AS label FROM {placed}) GROUP BY ALL""",
    }


def runs(windows: str) -> str:
    """Unbroken stretches of windows, with a microphone that works or one that does not."""
    minutes = f"""(
        SELECT node, dead, min(time) AS t, max(time + duration_s) AS until
        FROM {measured(windows)} WHERE time IS NOT NULL AND NOT unsynced
        GROUP BY node, dead, floor(time / {OUTAGE_S}))"""
    return joined_runs(minutes)


def joined_runs(pieces: str) -> str:
    return f"""
        SELECT node, dead, min(t) AS t, max(until) AS until FROM (
            SELECT *, sum(coalesce(t - before >= {OUTAGE_S}, true)::INTEGER) OVER (
                PARTITION BY node, dead ORDER BY t) AS run
            FROM (SELECT *, max(until) OVER (PARTITION BY node, dead ORDER BY t
                    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before FROM {pieces}))
        GROUP BY node, dead, run"""

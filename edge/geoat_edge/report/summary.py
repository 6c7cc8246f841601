"""A report's content: a view for each node, and one for each fleet of nodes that share a unit."""

from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from geoat_edge.core.errors import InputError
from geoat_edge.report import charts
from geoat_edge.report.charts import Bins, Chart, Classes, listed
from geoat_edge.report.indicators import Periods, mean_level
from geoat_edge.report.table import Table, local_stretches

MAX_NODES = 500
# Steps of time and cells of a map that one view may have, and that all nodes' views share.
_STEPS, _SHARED_STEPS = 800, 25_000
_CELLS, _SHARED_CELLS = 3000, 20_000
_SHARED_DAYS = 20_000
# A fixed node's GPS wanders less than this.
_MOVING_M = 150


@dataclass(frozen=True)
class _Frame:
    """What all views of a report have in common."""

    table: Table
    periods: Periods | None  # None unless local time is known
    dated: bool
    span_s: float
    fleet_bins: Bins
    node_bins: Bins
    series: int


def summarise(table: Table, zone: ZoneInfo | None, periods: Periods) -> dict[str, Any]:
    if len(table.nodes) > MAX_NODES:
        raise InputError(f"the records come from {len(table.nodes)} nodes; one report takes {MAX_NODES}")
    rows = table.rows
    notes, warnings = _notes(table), _settle_times(rows)
    dated = not np.isnan(rows["utc"]).all()
    if dated and zone is None:
        warnings.append("Times are in UTC. For local time, Lden and Lnight, give --timezone.")
    sound = rows[~rows["faulty"]]
    if not len(sound):
        raise InputError("every record is flagged dead or stuck; check the microphone")

    keys = sound["node"] * 2 + sound["calibrated"]
    order = np.argsort(keys, kind="stable")
    series = np.split(sound[order], np.flatnonzero(np.diff(keys[order])) + 1)
    series.sort(key=lambda part: table.nodes[part["node"][0]])
    del sound
    if overlaps := sum(map(_overlaps, series)):
        warnings.append(
            f"Windows that overlap another of their node, and count as well: {overlaps:,}. "
            "Replay each recording once, and each recorder under its own --node."
        )
    if not dated:
        for part in series:
            part["local"] = np.cumsum(part["duration"], dtype=float) - part["duration"]
    frame = _frame(table, series, zone, periods if zone and dated else None, dated)

    views: list[Chart] = []
    for calibrated in (True, False):
        parts = [part for part in series if part["calibrated"][0] == calibrated]
        members = [_node_view(frame, part) for part in parts]
        views += [_fleet_view(frame, parts, members), *members] if len(parts) > 1 else members
    for view in views:
        view.pop("days", None)
    if len({view["unit"] for view in views}) > 1:
        notes.append(
            "Calibrated (dB SPL) and uncalibrated (dBFS) records are in separate views, and never mixed."
        )
    first = min(np.nanmin(part["local"], initial=np.inf) for part in series)
    return {
        "zone": zone.key if zone else "UTC",
        "periods": [periods.day, periods.evening, periods.night] if frame.periods else None,
        "dated": dated,
        "first": first,
        "last": max(np.nanmax(part["local"] + part["duration"], initial=first) for part in series),
        "models": table.models[:10],
        "warnings": warnings,
        "notes": notes,
        "views": views,
    }


def _notes(table: Table) -> list[str]:
    counts = {
        "Repeats of a record's id, counted once": table.duplicates,
        "Windows from a dead or stuck microphone, left out": int(table.rows["faulty"].sum()),
        "Windows that clipped, whose levels read too low": int(table.rows["clipped"].sum()),
    }
    return [f"{what}: {number:,}." for what, number in counts.items() if number]


def _settle_times(rows: np.ndarray) -> list[str]:
    """Blanks the times that cannot be trusted, and says what became of them."""
    usable = ~np.isnan(rows["utc"]) & ~rows["faulty"]
    if not usable.any():
        rows["utc"] = rows["local"] = np.nan
        return ["No record has a time, so they are laid end to end. Replay takes --start and --timezone."]
    notes = []
    if (usable & ~rows["unsynced"]).any():
        rows["utc"][rows["unsynced"]] = rows["local"][rows["unsynced"]] = np.nan
    else:
        notes.append("No node's clock was synchronised, so every time may be wrong.")
    if untimed := int(np.isnan(rows["utc"]).sum()):
        notes.append(
            f"Windows with no time or an unsynchronised clock, left out of figures by time: {untimed:,}."
        )
    return notes


def _overlaps(rows: np.ndarray) -> int:
    order = np.argsort(rows["utc"])
    return int((np.diff(rows["utc"][order]) < rows["duration"][order[:-1]] / 2).sum())


def _frame(
    table: Table, series: list[np.ndarray], zone: ZoneInfo | None, periods: Periods | None, dated: bool
) -> _Frame:
    # A dead microphone's windows count towards the span, so that they show as missing.
    rows = table.rows if dated else np.concatenate(series)

    def limits(field: str) -> tuple[float, float]:
        first = float(np.nanmin(rows[field]))
        return first, max(float(np.nanmax(rows[field] + rows["duration"])), first + 1e-3)

    first, last = limits("utc" if dated else "local")
    stretches = local_stretches(first, last, zone if dated else None)

    def bins(at_most: int) -> Bins:
        return Bins.spanning(*limits("local"), at_most, stretches)

    node_steps = min(_STEPS, _SHARED_STEPS // len(series))
    return _Frame(table, periods, dated, last - first, bins(_STEPS), bins(node_steps), len(series))


def _timed(rows: np.ndarray) -> np.ndarray:
    missing = np.isnan(rows["local"])
    return rows[~missing] if missing.any() else rows


def _placed(rows: np.ndarray) -> np.ndarray:
    return rows[~np.isnan(rows["lat"])]


def _view(frame: _Frame, rows: np.ndarray, classes: Classes, loud: np.ndarray, nodes: int) -> Chart:
    timed, together = _timed(rows), np.zeros(len(rows), int)
    heard_s = timed["duration"].sum(dtype=float)
    return {
        "unit": "dB SPL" if rows["calibrated"][0] else "dBFS",
        "windows": len(rows),
        "seconds": listed(rows["duration"].sum(dtype=float), 1),
        "coverage": listed(min(100, 100 * heard_s / (frame.span_s * nodes)), 1) if frame.dated else None,
        "LAeq": listed(mean_level(rows, together, 1)[0], 1),
        "LAFmax": listed(rows["LAFmax"].max(), 1),
        "labels": classes.labels,
        "heard": listed(classes.percent(rows, together, 1)[:, 0], 1),
        "timeline": charts.timeline(
            timed, classes, frame.fleet_bins if nodes > 1 else frame.node_bins, nodes
        ),
        "hours": charts.by_hour(timed, classes) if frame.dated else None,
        "sources": charts.sources(frame.table, rows, classes, loud),
        "loudest": charts.loudest(frame.table, rows),
    }


def _node_view(frame: _Frame, rows: np.ndarray) -> Chart:
    classes, timed, placed = Classes(frame.table, rows), _timed(rows), _placed(rows)
    view = _view(frame, rows, classes, charts.loud_mask(rows), 1)
    view |= {"node": frame.table.nodes[rows["node"][0]], "moving": False}
    if len(placed):
        east, north = charts.metres(placed)
        strays = np.hypot(east - np.median(east), north - np.median(north))
        view["moving"] = bool(np.quantile(strays, 0.95) > _MOVING_M)
        view["position"] = listed([placed[axis][strays.argmin()] for axis in ("lat", "lon")], 5)
    if view["moving"]:
        view["route"] = charts.route(placed, classes, min(_CELLS, _SHARED_CELLS // frame.series))
    if frame.periods and len(timed):
        view["den"] = listed(frame.periods.levels(timed, np.zeros(len(timed), int), 1)[0], 1)
        days, day_of = np.unique(frame.periods.days(timed), return_inverse=True)
        levels = frame.periods.levels(timed, day_of, len(days))
        view["days"] = dict(zip(days.tolist(), levels, strict=True))
        view["daily"] = _daily(view["days"], _SHARED_DAYS // frame.series)
    return view


def _fleet_view(frame: _Frame, parts: list[np.ndarray], members: list[Chart]) -> Chart:
    rows = np.concatenate(parts)
    classes = Classes(frame.table, rows)
    view = _view(frame, rows, classes, np.concatenate([charts.loud_mask(part) for part in parts]), len(parts))
    view["nodes"] = len(parts)
    if moving := [_placed(part) for part, member in zip(parts, members, strict=True) if member["moving"]]:
        view["route"] = charts.route(np.concatenate(moving), classes, _CELLS)
    # Lden describes a site, so vehicles stay out of the fleet's.
    if sites := [member for member in members if "den" in member and not member["moving"]]:
        view["den"] = listed(_median([np.array(site["den"], float) for site in sites]), 1)
        days = sorted({day for site in sites for day in site["days"]})
        medians = {day: _median([site["days"][day] for site in sites if day in site["days"]]) for day in days}
        view["daily"] = _daily(medians, _SHARED_DAYS)
    return view


def _daily(levels: dict[int, np.ndarray], at_most: int) -> Chart:
    """The latest days for which any period has a level."""
    days = [day for day, values in levels.items() if not np.isnan(values).all()][-at_most:]
    return {"day": days, "levels": listed(np.reshape([levels[day] for day in days], (-1, 4)).T, 1)}


def _median(levels: list[np.ndarray]) -> np.ndarray:
    known = [column[~np.isnan(column)] for column in np.transpose(levels)]
    return np.array([np.median(column) if len(column) else np.nan for column in known])

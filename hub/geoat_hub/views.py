"""What the pages and the exports ask of the store."""

import time
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from geoat_edge.analysis.calendar import DAY_S, HOUR_S
from geoat_edge.analysis.database import literals, one, rows
from geoat_edge.analysis.period import period as period_view
from geoat_edge.analysis.routes import routes as routes_view
from geoat_edge.analysis.selection import DEFAULT_LIMIT_DB, Selection
from geoat_edge.analysis.strays import span_without_strays, warning_of
from geoat_edge.core.errors import UsageError
from geoat_edge.core.messages import LevelUnit
from geoat_edge.report.page import report_page
from geoat_hub import alerts, nodes, upkeep
from geoat_hub.hub import Hub
from geoat_hub.store.layout import start_of
from geoat_hub.store.reading import Reader
from geoat_hub.store.tables import WINDOWS

LONGEST_VIEW_DAYS = 3 * 366
MOST_ALERTS = 1000

View = dict[str, Any]


class Query(BaseModel):
    model_config = ConfigDict(validate_by_name=True, str_max_length=2000)

    node: str = "*"
    """Names or patterns, with commas between."""
    first: str | None = Field(default=None, alias="from")
    last: str | None = Field(default=None, alias="to")
    unit: LevelUnit | None = None
    limit: int = Field(default=DEFAULT_LIMIT_DB, ge=-200, le=200)
    part: Literal["day", "evening", "night"] | None = None
    min_speed: int = 0
    max_speed: int | None = None
    rule: str | None = None
    open: bool = False

    @property
    def patterns(self) -> list[str]:
        return [pattern.strip() for pattern in self.node.split(",")]


def select(hub: Hub, query: Query) -> Selection:
    """By default the last 24 hours."""
    first, last = _period(hub, query)
    if last - first > LONGEST_VIEW_DAYS * DAY_S:
        raise UsageError(f"a period has at most {LONGEST_VIEW_DAYS:,} days")
    # What the hub has deleted is no outage of the node's.
    if (day := upkeep.first_kept_day(hub)) and (first := max(first, start_of(day))) >= last:
        raise UsageError(f"the hub keeps no records from before {day}")
    return _narrowed(hub, query, _nodes(hub, query), first, last)


def _period(hub: Hub, query: Query) -> tuple[float, float]:
    try:
        first = hub.calendar.seconds(query.first) if query.first else None
        last = hub.calendar.seconds(query.last, end=True) if query.last else time.time()
    except ValueError as error:
        raise UsageError(str(error)) from None
    if (first := max(last - DAY_S, 0) if first is None else first) >= last:
        raise UsageError("the period must start before it ends")
    return first, last


def _nodes(hub: Hub, query: Query) -> tuple[str, ...]:
    if not (chosen := nodes.matching(hub, *query.patterns)) and query.node != "*":
        raise UsageError(f"no node matches {query.node!r}")
    return chosen


def _narrowed(hub: Hub, query: Query, chosen: tuple[str, ...], first: float, last: float) -> Selection:
    """Neither what has not happened yet, nor a node that was not in service, is an outage."""
    if first < (now := time.time()) < last:
        last = now
    serving, heard = nodes.in_service(hub, chosen, first, last), nodes.first_heard(hub)
    first = max(first, min((heard.get(node, first) for node in serving), default=first))
    joined = {node: heard[node] for node in serving if heard.get(node, first) > first}
    return Selection(serving or chosen, first, last, query.unit, query.limit, joined=joined)


def stored_days(hub: Hub) -> tuple[str, str] | None:
    waiting = hub.database.rows("SELECT min(day), max(day) FROM inbox WHERE kind = 'windows'")[0]
    days = [*hub.store.layout.days(WINDOWS), *filter(None, waiting)]
    return (min(days), max(days)) if days else None


def select_all(hub: Hub, query: Query, as_view: bool) -> tuple[Selection, list[str]]:
    """For the command, where a period without a start or an end takes in all that is stored; and warnings."""
    bounds = {"first": query.first or "1970-01-01T00:00Z", "last": query.last or "2200-01-01T00:00Z"}
    first, last = _period(hub, query.model_copy(update=bounds))
    chosen = _nodes(hub, query)
    if not as_view:
        return Selection(chosen, first, last), []
    with hub.store.reading(None) as reader:
        hours = Selection(chosen, first, last).rolled(reader, "spans", first // HOUR_S * HOUR_S, last)
        days = reader.db.execute(
            f"""SELECT min(t), max(until), sum(windows) FROM {hours} WHERE NOT unsynced
            GROUP BY floor(t / {DAY_S}) ORDER BY 1"""
        ).fetchall()
        if not days:
            raise UsageError("the hub has no records of those nodes and that period")
        since, until, strays = span_without_strays(
            days, first if query.first else None, last if query.last else None
        )
        if not query.first:  # from the first window, and not from its hour
            opening = Selection(chosen, since, since + HOUR_S).windows(reader)
            since = one(reader.db, f"SELECT epoch_ms(min(start)) / 1000 FROM {opening}")
    return _narrowed(hub, query, chosen, since, until), [warning_of(strays)] if strays else []


def period(hub: Hub, selection: Selection) -> View:
    with hub.store.reading() as reader:
        _check_begun(reader, selection)
        return period_view(reader, selection) | {"calibrations": calibrations(reader, selection)}


def _check_begun(reader: Reader, selection: Selection) -> None:
    """Or all of it would be an outage. If it has records, a clock is wrong, and they are still shown."""
    if selection.first < time.time():
        return
    if not one(reader.db, f"SELECT count(*) FROM {selection.windows(reader)}"):
        raise UsageError("that period has not begun yet")


def routes(hub: Hub, selection: Selection, query: Query) -> View:
    with hub.store.reading() as reader:
        try:
            return routes_view(reader, selection, query.part, query.min_speed, query.max_speed)
        except ValueError as error:
            raise UsageError(str(error)) from None


def alert_list(hub: Hub, selection: Selection, query: Query, most: int) -> list[View]:
    period = selection.nodes, selection.first, selection.last
    return alerts.during(hub.database, *period, most=most, rule=query.rule, only_open=query.open)


def report(hub: Hub, selection: Selection, title: str, limit_s: float | None, warnings: Sequence[str]) -> str:
    names, pack = nodes.display_names(hub), hub.streets()
    with hub.store.reading(limit_s) as reader:
        _check_begun(reader, selection)
        return report_page(reader, selection, title, names, pack, calibrations(reader, selection), warnings)


def calibrations(reader: Reader, selection: Selection) -> list[View]:
    """For one node, each stretch in which its health named the same calibration, or none."""
    if len(selection.nodes) != 1:
        return []
    first, last = selection.first, selection.last
    since = first - 360  # a steady node's health comes each five minutes, and a period can be shorter
    found = rows(
        reader.db,
        f"""SELECT node, t, offset_db, origin, strftime(made, '%Y-%m-%dT%H:%M:%S.%gZ') AS made FROM (
            SELECT node, epoch_ms(time) / 1000 AS t, calibration_offset_db AS offset_db,
                calibration_origin AS origin, calibration_time AS made
            FROM {reader.table("health", selection.nodes, since, last)}
            WHERE node IN {literals(selection.nodes)} AND t >= {since} AND t < {last}
                -- Before its first window, a node does not know its calibration yet.
                AND (origin IS NOT NULL OR latency_ms IS NOT NULL)
            QUALIFY (offset_db, origin, made)
                IS DISTINCT FROM lag((offset_db, origin, made)) OVER (ORDER BY t))
        ORDER BY t LIMIT 100""",
    )
    ends = [row["t"] for row in found[1:]] + [last]
    return [
        {
            "node": row["node"],
            "from": max(row["t"], first),
            "to": end,
            "calibration": row["origin"]
            and {"offset_db": row["offset_db"], "origin": row["origin"], "time": row["made"]},
        }
        for row, end in zip(found, ends, strict=False)
        if end > first
    ]


def places(hub: Hub, query: Query) -> list[tuple[float, float]]:
    """Where the nodes are, and where they went in the period, to about 100 m."""
    selection = select(hub, query)
    with hub.store.reading() as reader:
        cells = selection.rolled(reader, "places", selection.first // DAY_S * DAY_S, selection.last)
        visited = reader.db.execute(
            f"SELECT DISTINCT round(lat_sum / windows, 3), round(lon_sum / windows, 3) FROM {cells} "
            "LIMIT 100000"
        ).fetchall()
    now = (row["position"] for row in nodes.fleet_now(hub, *query.patterns))
    return [*visited, *((position["lat"], position["lon"]) for position in now if position)]

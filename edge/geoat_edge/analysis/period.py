"""The view of a node or a fleet over a period. docs/hub-pages.md describes its fields."""

from dataclasses import replace
from functools import cached_property

from geoat_edge.analysis import charts, den
from geoat_edge.analysis.calendar import DAY_S, HOUR_S
from geoat_edge.analysis.database import Row, literal, literals, rows
from geoat_edge.analysis.outages import outages
from geoat_edge.analysis.routes import MAX_SPOTS, Spots
from geoat_edge.analysis.selection import Selection, Source
from geoat_edge.analysis.sites import Stay, stays
from geoat_edge.analysis.sums import Sums, decibels, is_large, percent, step_for
from geoat_edge.core.messages import WINDOW_S

MAX_STEPS = 800
# Up to this long, a node's view has the level of each second.
SECONDS_UP_TO_S = 1800
FLEET, EACH_NODE = "''", "node"


def period(source: Source, selection: Selection) -> Row:
    span_s, alone = selection.last - selection.first, len(selection.nodes) == 1
    step_s = step_for(span_s, MAX_STEPS) or (None if alone else 60)
    if step_s and is_large(source, selection):
        step_s = max(step_s, source.calendar.grain_s)
    # The window that holds a period's first second began before it.
    close = alone and span_s <= SECONDS_UP_TO_S
    touched = replace(selection, first=max(0, selection.first - WINDOW_S + 0.001)) if close else selection
    fleet = Fleet(replace(Sums.of(source, touched, step_s), selection=selection))
    views = Views(fleet, selection.unit or fleet.units[0], every_node=alone)
    view = views.nodes()[0] if alone else views.fleet()
    view["timeline"] = charts.timeline(fleet.sums, views.unit, step_s, [c["label"] for c in view["classes"]])
    if close:
        view["seconds"] = charts.seconds(source.db, touched.windows(source), views.unit)
    if alone and view["figures"]["moving"]:
        view["route"] = Spots(source, touched, views.unit).route(MAX_SPOTS).get("")
    return view


class Fleet:
    """What holds for the selected nodes whatever the unit."""

    def __init__(self, sums: Sums) -> None:
        self.sums = sums
        db, spans = sums.source.db, sums.tables["spans"]
        self.units_of: dict[str, list[str]] = dict(
            db.execute(f"SELECT node, list(DISTINCT unit) FROM {spans} GROUP BY node").fetchall()
        )
        # dB SPL comes first.
        self.units = sorted({unit for units in self.units_of.values() for unit in units}) or ["dB SPL"]
        self.stays: dict[str, list[Stay]] = stays(db, sums.tables["places"], sums.selection)
        self.moving = [node for node, sites in self.stays.items() if not sites]
        self.outages = outages(sums)


class Views:
    """The views in one unit, until the next `Views` replaces its temporary tables."""

    def __init__(self, fleet: Fleet, unit: str, every_node: bool = False) -> None:
        """The members are the nodes that have this unit or none, or else `every_node`."""
        self._fleet, self._sums, self.unit = fleet, fleet.sums, unit
        self._db, self._calendar = fleet.sums.source.db, fleet.sums.source.calendar
        nodes = fleet.sums.selection.nodes
        self.members = [node for node in nodes if every_node or unit in fleet.units_of.get(node, [unit])]
        moves = [
            f"WHEN node = {literal(node)} AND t >= {site.since} THEN {at}"
            for node, sites in fleet.stays.items()
            for at, site in reversed(list(enumerate(sites))[1:])
        ]
        local = self._sums.local()
        self._db.execute(f"""
            CREATE OR REPLACE TEMP TABLE hourly AS
            SELECT node, {f"CASE {' '.join(moves)} ELSE 0 END" if moves else 0} AS site,
                ({local} - {self._calendar.periods[0] * HOUR_S}) // {DAY_S} AS day,
                {local} // {HOUR_S} % 24 AS hour, sum(seconds) AS seconds, sum(energy) AS energy
            FROM {self._sums.tables["spans"]} WHERE unit = {literal(unit)} AND NOT missing GROUP BY ALL""")
        self._sum_by_node()
        # Lden describes a site, so vehicles stay out of the fleet's.
        self._fixed = f"(FROM hourly WHERE node NOT IN {literals(['', *fleet.moving])})"

    def fleet(self) -> Row:
        view = self._views(FLEET, [""])[0]
        medians = (
            f"SELECT {den.rounded('median')} FROM ({den.den(self._fixed, 'node, site', self._calendar)})"
        )
        view["figures"] |= rows(self._db, medians)[0]
        members = set(self.members)
        return view | {
            "node": None,
            "nodes": [self._figures[node] | {"node": node} for node in self.members],
            "sites": self._sites,
            "outages": [outage for outage in self._fleet.outages if outage["node"] in members],
            "daily": self._daily(self._fixed, FLEET)[""],
        }

    def nodes(self) -> list[Row]:
        daily, missed = (
            self._daily("hourly", EACH_NODE),
            charts.grouped(self._fleet.outages, "node", keep=True),
        )
        return [
            view
            | {"node": node, "outages": missed[node], "daily": daily[node]}
            | {"sites": [site for site in self._sites if site["node"] == node]}
            for node, view in zip(self.members, self._views(EACH_NODE, self.members), strict=True)
        ]

    def _views(self, key: str, keys: list[str]) -> list[Row]:
        sums, selection = self._sums, self._sums.selection
        figures = self._figures if key == EACH_NODE else self._totals(FLEET, {"": self.members})
        classes, hours = charts.classes(sums, self.unit, key)
        loudest = charts.loudest(sums, self.unit, key)
        loud = self._loud.get(key, {})
        about = {
            **{"first": selection.first, "last": selection.last, "limit": selection.limit},
            **{"unit": self.unit, "units": self._fleet.units, "zone": self._calendar.name},
            "periods": self._calendar.periods if self._calendar.zone else None,
        }
        return [
            about
            | {"figures": figures[each], "classes": classes[each], "hours": hours.get(each)}
            | {"loudest": loudest[each], "loud": loud.get(each)}
            for each in keys
        ]

    @cached_property
    def _loud(self) -> dict[str, dict[str, Row]]:
        each, together = charts.when_loud(self._sums, self.unit) if self._sums.windows else ({}, None)
        return {EACH_NODE: each, FLEET: {"": together} if together else {}}

    def _sum_by_node(self) -> None:
        tables, here = self._sums.tables, f"unit = {literal(self.unit)}"
        self._db.execute(f"""
            CREATE OR REPLACE TEMP TABLE totals AS
            SELECT node, model, missing, unsynced AS off_time, {here} AND NOT missing AS sound,
                t IS NOT NULL AS timed, sum(COLUMNS('^(windows|seconds|energy|background|clipped)$')),
                max(LAFmax) AS LAFmax
            FROM {tables["spans"]} WHERE node IN {literals(self.members)} GROUP BY ALL;
            CREATE OR REPLACE TEMP TABLE above AS
            SELECT node, sum(seconds) AS seconds FROM {tables["levels"]}
            WHERE {here} AND level > {self._sums.selection.limit} GROUP BY node""")

    def _totals(self, key: str, nodes_of: dict[str, list[str]]) -> dict[str, Row]:
        selection = self._sums.selection
        expected_s = [
            sum(selection.last - selection.expected_from(node) for node in nodes)
            for nodes in nodes_of.values()
        ]
        seconds = "sum(seconds) FILTER (sound)"
        found = rows(
            self._db,
            f"""
            WITH sums AS (
                SELECT {key} AS key, round({decibels("sum(energy) FILTER (sound)", seconds)}, 1) AS LAeq,
                    round(max(LAFmax) FILTER (sound), 1) AS LAFmax,
                    round(sum(background) FILTER (sound) / nullif({seconds}, 0), 1) AS LA90,
                    sum(windows) FILTER (sound) AS windows, {seconds} AS seconds,
                    sum(seconds) FILTER (timed AND NOT missing) AS measured,
                    sum(clipped) FILTER (sound) AS clipped, sum(windows) FILTER (off_time) AS unsynced,
                    sum(windows) FILTER (missing AND NOT off_time) AS dead,
                    list_sort(list(DISTINCT model))[:10] AS models
                FROM totals GROUP BY ALL)
            SELECT key, LAeq, LAFmax, LA90, coalesce(COLUMNS('^(windows|clipped|dead|unsynced)$'), 0),
                round(coalesce(seconds, 0), 1) AS seconds, round(coalesce(above_s, 0), 1) AS above_s,
                least(100, coalesce({percent("measured", "expected_s")}, 0)) AS coverage,
                coalesce(models, []) AS models
            FROM (SELECT unnest([{literals(nodes_of)[1:-1]}]::VARCHAR[]) AS key,
                unnest({expected_s}::DOUBLE[]) AS expected_s) LEFT JOIN sums USING (key)
                LEFT JOIN (SELECT {key} AS key, sum(seconds) AS above_s FROM above GROUP BY ALL) USING (key)
            """,
        )
        return {row.pop("key"): row for row in found}

    @cached_property
    def _figures(self) -> dict[str, Row]:
        figures = self._totals(EACH_NODE, {node: [node] for node in self.members})
        for node, own in figures.items():
            own |= dict.fromkeys(den.NAMES) | {"moving": node in self._fleet.moving, "heard": []}
            own["joined"] = self._sums.selection.joined.get(node)
        levels = f"SELECT node, {den.rounded()} FROM ({den.den('hourly', 'node', self._calendar)})"
        heard = f"""
            SELECT node, list(label ORDER BY seconds DESC, label)[:3] AS heard FROM (
                SELECT node, label, sum(seconds) AS seconds FROM {self._sums.tables["classes"]}
                WHERE unit = {literal(self.unit)} GROUP BY ALL)
            GROUP BY node"""
        for row in rows(self._db, levels) + rows(self._db, heard):
            figures[row.pop("node")].update(row)
        return figures

    @cached_property
    def _sites(self) -> list[Row]:
        """A node without a position is one site, with no place."""
        found = rows(
            self._db,
            f"""
            SELECT node, site, LAeq, {den.rounded()}
            FROM (SELECT node, site, round({decibels()}, 1) AS LAeq FROM {self._fixed} GROUP BY ALL)
                LEFT JOIN ({den.den(self._fixed, "node, site", self._calendar)}) USING (node, site)""",
        )
        order = {node: at for at, node in enumerate(self.members)}
        found.sort(key=lambda site: (order[site["node"]], site["site"]))
        for site in found:
            at, own = site.pop("site"), self._fleet.stays.get(site["node"])
            site["lat"], site["lon"] = (round(own[at].lat, 5), round(own[at].lon, 5)) if own else (None, None)
            site["since"] = own[at].since if own and at else None
        return found

    def _daily(self, hourly: str, key: str) -> dict[str, list[Row]]:
        """A night belongs to the day before it."""
        days = den.den(hourly, "node, day", self._calendar)
        query = f"""
            SELECT {key} AS key, strftime(DATE '1970-01-01' + day::INTEGER, '%Y-%m-%d') AS date,
                {den.rounded("median")}
            FROM ({days}) WHERE coalesce(Lday, Levening, Lnight) IS NOT NULL GROUP BY key, day ORDER BY day"""
        return charts.grouped(rows(self._db, query))

"""Levels and classes along the routes of the nodes that travel."""

from collections.abc import Sequence
from dataclasses import replace

from geoat_edge.analysis import rollups
from geoat_edge.analysis.calendar import DAY_S, PARTS
from geoat_edge.analysis.database import Row, literal, one, rows
from geoat_edge.analysis.selection import Selection, Source
from geoat_edge.analysis.sites import stays
from geoat_edge.analysis.sums import by_day, decibels, is_large, percent, split
from geoat_edge.analysis.windows import MEASURED
from geoat_edge.maps.grid import METRES_PER_DEGREE

MAX_SPOTS = 3000
_FINEST_M = 10
_CLASSES_A_SPOT = 6


def routes(
    source: Source,
    selection: Selection,
    part: str | None = None,
    min_speed: int = 0,
    max_speed: int | None = None,
) -> Row:
    """`part` is one of `PARTS`, and the speeds are among `rollups.SPEEDS`. Needs stored roll-ups."""
    if part not in (None, *PARTS):
        raise ValueError(f"part must be one of {', '.join(PARTS)}")
    if min_speed not in rollups.SPEEDS or max_speed not in (None, *rollups.SPEEDS):
        raise ValueError(f"a speed must be one of {', '.join(map(str, rollups.SPEEDS))} km/h")
    placed = stays(source.db, by_day(source, selection, "places"), selection)
    moving = tuple(node for node in selection.nodes if placed.get(node) == [])
    conditions = [f"speed >= {min_speed}"]
    conditions += [f"speed < {max_speed}"] if max_speed is not None else []
    conditions += [f"part = {PARTS.index(part)}"] if part else []
    about = {"first": selection.first, "last": selection.last, "nodes": moving, "part": part}
    if not moving:
        return about | {"unit": selection.unit or "dB SPL", "units": [], "cell_m": None, "spots": []}
    travelling = replace(selection, nodes=moving)
    places = by_day(source, travelling, "places")
    units = sorted(one(source.db, f"SELECT list(DISTINCT unit) FROM {places}") or ["dB SPL"])
    unit = selection.unit or units[0]
    route = Spots(source, travelling, unit, conditions).route(MAX_SPOTS)
    return about | {"unit": unit, "units": units} | route.get("", {"cell_m": None, "spots": []})


class Spots:
    """The cells that the selection's nodes passed, in temporary tables until the next `Spots`."""

    def __init__(
        self, source: Source, selection: Selection, unit: str, conditions: Sequence[str] = (), key: str = "''"
    ) -> None:
        """`key` is SQL for what keeps routes apart: `node`, or a constant."""
        self._db, calendar = source.db, source.calendar
        if is_large(source, selection):
            self._cell_m = rollups.CELL_M
            first, last = split(source, selection, DAY_S, "passed")
            stored = {
                name: f"UNION ALL BY NAME FROM {selection.rolled(source, name, first, last)}"
                for name in ("cells", "cell_classes")
            }
        else:
            self._cell_m, stored = _FINEST_M, {}
            windows = f"SELECT {', '.join(MEASURED)} FROM {selection.windows(source)}"
            self._db.execute(f"CREATE OR REPLACE TEMP TABLE passed AS {windows}")
        queries = rollups.by_cell("passed", calendar, selection.first, selection.last, self._cell_m)
        where = " AND ".join([f"unit = {literal(unit)}", *conditions])
        cells, classes = (
            f"({query} {stored.get(name, '')}) WHERE {where}" for name, query in queries.items()
        )
        self._db.execute(f"""
            CREATE OR REPLACE TEMP TABLE spots AS
            SELECT {key} AS key, y, x, sum(seconds) AS seconds, sum(energy) AS energy, max(LAFmax) AS LAFmax,
                sum(windows) AS windows, sum(lat_sum) AS lat_sum, sum(lon_sum) AS lon_sum
            FROM {cells} GROUP BY ALL;
            CREATE OR REPLACE TEMP TABLE spot_classes AS
            SELECT {key} AS key, y, x, label, sum(seconds) AS seconds FROM {classes} GROUP BY ALL""")

    def route(self, at_most: int, together: bool = False) -> dict[str, Row]:
        """For each key, the smallest cells of which there are few enough, the loudest last."""
        key = "''" if together else "key"
        east = one(self._db, "SELECT coalesce(cos(radians(avg(lat_sum / windows))), 1) FROM spots")

        def binned(cell_m: int) -> str:
            scale = METRES_PER_DEGREE / cell_m
            cell = f"[floor(lat_sum / windows * {scale}), floor(lon_sum / windows * {scale * east})]"
            y, x = ("y", "x") if cell_m == self._cell_m else (f"{cell}[1]", f"{cell}[2]")
            return f"(SELECT *, {key} AS route, {y} AS north, {x} AS east FROM spots)"

        cell_m = self._cell_m
        count = """
            SELECT coalesce(max(n), 0)
            FROM (SELECT count(*) AS n FROM (SELECT DISTINCT route, north, east FROM {}) GROUP BY route)"""
        while one(self._db, count.format(binned(cell_m))) > max(at_most, 4):
            cell_m *= 2
        found = rows(
            self._db,
            f"""
            WITH binned AS {binned(cell_m)},
            heard AS (
                SELECT route, north, east, max_by({{label: label, seconds: seconds}}, seconds,
                    {_CLASSES_A_SPOT}) AS top
                FROM (SELECT route, north, east, label, sum(c.seconds) AS seconds
                    FROM spot_classes AS c JOIN binned USING (key, y, x) GROUP BY ALL)
                GROUP BY ALL),
            cells AS (
                SELECT route, north, east, round(sum(lat_sum) / sum(windows), 5) AS lat,
                    round(sum(lon_sum) / sum(windows), 5) AS lon, round({decibels()}, 1) AS LAeq,
                    round(max(LAFmax), 1) AS LAFmax, round(sum(seconds), 1) AS seconds
                FROM binned GROUP BY ALL)
            SELECT route, lat, lon, LAeq, LAFmax, seconds, coalesce([c.label FOR c IN top], []) AS labels,
                coalesce([{percent("c.seconds", "seconds")} FOR c IN top], []) AS percents
            FROM cells LEFT JOIN heard USING (route, north, east)
            WHERE LAeq IS NOT NULL ORDER BY LAeq, lat, lon""",
        )
        routes: dict[str, Row] = {}
        for spot in found:
            routes.setdefault(spot.pop("route"), {"cell_m": cell_m, "spots": []})["spots"].append(spot)
        return routes

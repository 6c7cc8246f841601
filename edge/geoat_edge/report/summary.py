"""A report's content: a view for each node and each fleet that shares a unit, and steps to zoom in on."""

from dataclasses import replace

import numpy as np

from geoat_edge.analysis import charts
from geoat_edge.analysis.database import Row, literal, rows
from geoat_edge.analysis.period import EACH_NODE, Fleet, Views
from geoat_edge.analysis.routes import MAX_SPOTS, Spots
from geoat_edge.analysis.selection import Selection, Source
from geoat_edge.analysis.sums import Sums, is_large, step_for

# What all nodes share, and what one may have: steps of levels, steps of classes, cells of routes.
_LEVEL_STEPS, _CLASS_STEPS, _NODE_STEPS = 150_000, 30_000, 10_000
_SPOTS = 20_000


def summarise(source: Source, selection: Selection) -> Row:
    span_s, nodes = selection.last - selection.first, len(selection.nodes)
    steps = [step_for(span_s, min(_NODE_STEPS, shared / nodes)) for shared in (_LEVEL_STEPS, _CLASS_STEPS)]
    if is_large(source, selection):
        steps = [max(step or 0, source.calendar.grain_s) for step in steps]
    fleet = Fleet(Sums.of(source, selection, *steps))
    views: list[Row] = []
    for unit in fleet.units:
        made = Views(fleet, unit)
        members = made.nodes()
        together = [made.fleet()] if len(members) > 1 else []
        if moving := tuple(node for node in made.members if node in fleet.moving):
            spots = Spots(source, replace(selection, nodes=moving), unit, key=EACH_NODE)
            routes = spots.route(min(MAX_SPOTS, _SPOTS // len(moving)))
            routes |= spots.route(MAX_SPOTS, together=True) if together else {}
            for view in together + members:
                view["route"] = routes.get(view["node"] or "")
        _add_detail(members, fleet.sums, unit, *steps)
        views += together + members
    return {"views": views}


def _add_detail(views: list[Row], sums: Sums, unit: str, level_s: int | None, class_s: int | None) -> None:
    """From these, the page sums a part of the period. Whole numbers keep it small."""
    db, here = sums.source.db, f"unit = {literal(unit)}"

    def times(step_s: int | None) -> str:
        expected = f"lag(round(1000 * start) + {1000 * (step_s or 0)}, 1, 0)"
        return f"""(round(1000 * start) - {expected} OVER (PARTITION BY key ORDER BY step))::BIGINT
            AS after_ms, round(1000 * ("end" - start))::BIGINT AS length_ms,
            round(1000 * seconds)::BIGINT AS measured_ms"""

    def by_node(query: str) -> dict[str, Row]:
        found = db.execute(query).fetchnumpy()
        keys = found.pop("key")
        cuts = np.flatnonzero(keys[1:] != keys[:-1]) + 1
        ends = zip([0, *cuts], [*cuts, len(keys)], strict=True)
        return {keys[a]: {name: each[a:b].tolist() for name, each in found.items()} for a, b in ends if b}

    above = f"""
        SELECT node AS key, step, sum(seconds) AS above FROM {sums.stepped(sums.tables["levels"], level_s)}
        WHERE {here} AND level > {sums.selection.limit} GROUP BY ALL"""
    levels = by_node(f"""
        SELECT key, {times(level_s)}, round(1000 * coalesce(above, 0))::BIGINT AS above_ms,
            round(100 * LAeq)::INTEGER AS LAeq, round(10 * COLUMNS('^(LAFmax|LA90)$'))::INTEGER
        FROM ({charts.steps(sums, unit, level_s, EACH_NODE)}) LEFT JOIN ({above}) USING (key, step)
        WHERE seconds > 0 ORDER BY key, step""")
    db.execute(f"""
        CREATE OR REPLACE TEMP TABLE coarse AS
        SELECT *, row_number() OVER (PARTITION BY key ORDER BY step) - 1 AS place
        FROM ({charts.steps(sums, unit, class_s, EACH_NODE)}) WHERE seconds > 0""")
    coarse = by_node(f"""
        SELECT key, {times(class_s)}, round(100 * LAeq)::INTEGER AS LAeq FROM coarse ORDER BY key, step""")
    heard = f"""
        SELECT key, label, list(place) AS places, list(ceil(c.seconds / 10 - 0.01)::INTEGER) AS time,
            list(round(100 * c.energy / s.energy)::TINYINT) AS energy
        FROM ({charts.class_steps(sums, unit, class_s, EACH_NODE)}) AS c JOIN coarse AS s USING (key, step)
        GROUP BY key, label"""
    classes = charts.grouped(rows(db, heard))
    moments = by_node(f"""
        SELECT node AS key, round(1000 * (time - opens))::BIGINT AS into_ms, round(10 * LAFmax)::INTEGER
            AS LAFmax,
            round(10 * LAeq)::INTEGER AS LAeq, array_to_string(tags, chr(10)) AS tags, round(lat, 5) AS lat,
            round(lon, 5) AS lon, clipped::TINYINT AS clipped
        FROM (SELECT m.* REPLACE (start AS opens) FROM {sums.stepped(sums.tables["moments"], class_s)} AS m
            JOIN coarse ON node = key AND m.step = coarse.step WHERE {here}
            QUALIFY row_number() OVER (PARTITION BY node, m.step ORDER BY m.LAFmax DESC, time) = 1)
        ORDER BY key, step""")
    for view in views:
        node, shown = view["node"], {each["label"] for each in view["classes"]}
        size = len(coarse[node]["LAeq"]) if node in coarse else 0
        view["detail"] = size and {
            "levels": levels[node] | {"step_s": level_s},
            "coarse": coarse[node] | {"step_s": class_s},
            "moments": moments[node],
            "classes": [_in_every_step(each, size) for each in classes[node] if each["label"] in shown],
        }


def _in_every_step(heard: Row, size: int) -> Row:
    shares = np.zeros((2, size), np.int32)
    shares[:, heard["places"]] = heard["time"], heard["energy"]
    return {"label": heard["label"], "windows": shares[0].tolist(), "energy": shares[1].tolist()}

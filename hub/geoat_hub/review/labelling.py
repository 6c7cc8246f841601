"""What the review page asks of the hub."""

import json
import sqlite3
import time
from typing import Any, Literal

from pydantic import BaseModel, Field
from starlette.responses import Response

from geoat_edge.core.errors import UsageError
from geoat_edge.core.labels import ROAD_VEHICLES
from geoat_hub import nodes
from geoat_hub.hub import Hub
from geoat_hub.review import classes, store
from geoat_hub.web.calls import Call, Endpoint, Refusal

# For this long, a clip that one labeller has been given goes to no other.
LENT_S = 600
IMPLIES = dict.fromkeys(ROAD_VEHICLES, "Road traffic")


class _Wanted(BaseModel):
    show: Literal["all", "random", "chosen", "imported", "labelled"] = "all"
    node: str = "*"
    without: list[int] = Field(default=[], max_length=5000)


class _Labels(BaseModel):
    heard: list[str]
    unsure: list[str] = []
    offered: int = Field(ge=1, description="The number of the last class that the labeller saw.")


class _Name(BaseModel):
    name: str


def counts(hub: Hub) -> dict[str, dict[str, int]]:
    query = "SELECT origin, count(*), count(labelled) FROM clips WHERE deleted ISNULL GROUP BY 1"
    found = {origin: (total, labelled) for origin, total, labelled in hub.database.rows(query)}
    return {
        origin: {"waiting": total - labelled, "labelled": labelled}
        for origin in store.ORIGINS.values()
        for total, labelled in [found.get(origin, (0, 0))]
    }


def _overview(call: Call) -> Any:
    sampling = {node: health.clips for node, health in nodes.latest_health(call.hub).items() if health.clips}
    return {"counts": counts(call.hub), "sampling": sampling}


def _classes(call: Call) -> Any:
    rows = call.hub.database.rows("SELECT number, name, added_by FROM clip_classes ORDER BY number")
    return {"classes": [{**row, "implies": IMPLIES.get(row["name"])} for row in map(dict, rows)]}


def _add_class(call: Call) -> Any:
    return {"name": classes.add(call.hub, call.json(_Name).name, call.user.name), **_classes(call)}


def _remove_class(call: Call) -> Any:
    classes.remove(call.hub, _number(call))
    return _classes(call)


def _next(call: Call) -> Any:
    """In a random order, so that the labelled clips are a fair sample however few they are."""
    hub, wanted, now = call.hub, call.json(_Wanted), time.time()
    state = "NOTNULL" if wanted.show == "labelled" else "ISNULL AND :show IN ('all', origin)"
    query = f"""SELECT * FROM clips INDEXED BY clips_in_turn WHERE labelled {state} AND deleted ISNULL
        AND (lent < :lent OR lent_to = :user) AND node IN (SELECT value FROM json_each(:nodes))
        AND number NOT IN (SELECT value FROM json_each(:without)) ORDER BY labelled DESC, turn DESC LIMIT 1"""
    values = {
        "show": wanted.show,
        "lent": now - LENT_S,
        "user": call.user.name,
        "nodes": json.dumps(nodes.matching(hub, *wanted.node.split(","))),
        "without": json.dumps(wanted.without),
    }
    with hub.database.writing() as sql:
        if not (row := sql.execute(query, values).fetchone()):
            return {"clip": None}
        sql.execute("UPDATE clips SET lent = ?, lent_to = ? WHERE number = ?", (now, call.user.name, row[0]))
    return {"clip": _shown(hub, row)}


def _shown(hub: Hub, row: sqlite3.Row) -> dict[str, Any]:
    """A random clip's scores never reach the browser, so that they cannot steer the measurement."""
    note, (heard, unsure) = store.note_of(row), store.labels_of(row)
    return {
        **note.model_dump(mode="json", include={"why", "about", "start", "position", "coarsen", "level"}),
        "number": row["number"],
        "node": row["node"],
        "name": hub.database.value("SELECT name FROM nodes WHERE node = ?", (row["node"],)),
        "guesses": note.scores if row["origin"] == "chosen" else None,
        "labels": row["labelled"] and {"heard": heard, "unsure": unsure, "offered": row["offered"]},
        "labeller": row["labeller"],
    }


def _sound(call: Call) -> Response:
    clip = store.open_clip(call.hub, _row(call), call.user.name, "listened")
    return Response(clip.opus, media_type="audio/ogg")


def _streets(call: Call) -> Any:
    position = store.note_of(_row(call)).position
    if not (position and (pack := call.hub.streets())):
        return None
    from geoat_edge.report.backdrop import backdrop

    return backdrop(pack, [(position.lat, position.lon)])


def _label(call: Call) -> Any:
    labels, known = call.json(_Labels), classes.numbered(call.hub)
    offered = [name for name, number in known.items() if number <= labels.offered]
    if unknown := sorted({*labels.heard, *labels.unsure}.difference(offered)):
        raise UsageError(f"there is no class {unknown[0][:200]!r}")
    heard, unsure = ({*names, *map(IMPLIES.get, names)} for names in (labels.heard, labels.unsure))
    return _change(
        call,
        "labelled",
        labelled=time.time(),
        labeller=call.user.name,
        heard=json.dumps([name for name in offered if name in heard]),
        unsure=json.dumps([name for name in offered if name in unsure and name not in heard]),
        offered=known[offered[-1]] if offered else 0,
    )


def _unlabel(call: Call) -> Any:
    return _change(call, "unlabelled", labelled=None, labeller=None, heard=None, unsure=None, offered=None)


def _delete(call: Call) -> Any:
    return _change(call, "deleted", deleted=time.time())


def _restore(call: Call) -> Any:
    return _change(call, "restored", deleted=None)


def _change(call: Call, deed: store.Deed, **values: Any) -> Any:
    with call.hub.database.writing() as sql:
        row = _row(call, deleted_too=deed == "restored")
        changes = ", ".join(f"{column} = :{column}" for column in values)
        sql.execute(f"UPDATE clips SET {changes} WHERE number = :number", {**values, "number": row["number"]})
        store.write_log(call.hub, row, call.user.name, deed)
    return {"counts": counts(call.hub)}


def _number(call: Call) -> int:
    text = call.path["number"]
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 16 else 0


def _row(call: Call, deleted_too: bool = False) -> sqlite3.Row:
    query = "SELECT * FROM clips WHERE number = ? AND (deleted ISNULL OR ?)"
    if not (rows := call.hub.database.rows(query, (_number(call), deleted_too))):
        raise Refusal(404, "there is no such clip; it may have been deleted")
    return rows[0]


ENDPOINTS = [
    Endpoint("GET", "/clips", _overview),
    Endpoint("GET", "/classes", _classes, "listen"),
    Endpoint("POST", "/classes", _add_class, "listen"),
    Endpoint("DELETE", "/classes/{number}", _remove_class, "listen"),
    Endpoint("POST", "/clips/next", _next, "listen"),
    Endpoint("GET", "/clips/{number}/sound", _sound, "listen"),
    Endpoint("GET", "/clips/{number}/streets", _streets, "listen"),
    Endpoint("PUT", "/clips/{number}/labels", _label, "listen"),
    Endpoint("DELETE", "/clips/{number}/labels", _unlabel, "listen"),
    Endpoint("DELETE", "/clips/{number}", _delete, "listen"),
    Endpoint("POST", "/clips/{number}/restore", _restore, "listen"),
]

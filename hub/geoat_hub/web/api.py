"""The JSON API's own endpoints. docs/hub-api.md describes them."""

import contextlib
import json
import re
from datetime import datetime, timezone
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, Field
from starlette.responses import FileResponse, Response
from starlette.types import Receive, Scope, Send

from geoat_edge.core.messages import format_time
from geoat_hub import nodes, upkeep, views
from geoat_hub.access.users import LOCAL_USER
from geoat_hub.transfer.exporting import Format, What, export
from geoat_hub.views import Query
from geoat_hub.web.app import menu
from geoat_hub.web.calls import Call, Endpoint, Refusal

_MEDIA_TYPES = {
    "jsonl": "application/jsonl",
    "csv": "text/csv",
    "geojson": "application/geo+json",
    "parquet": "application/vnd.apache.parquet",
    "html": "text/html",
}


class _Name(BaseModel):
    name: str | None


class _Export(Query):
    what: What = "windows"
    format: Format = "csv"
    title: str = Field(default="Noise report", max_length=200)


def _about(call: Call) -> dict[str, Any]:
    hub = call.hub
    first, last = views.stored_days(hub) or (None, None)
    counts = dict(map(tuple, hub.database.rows("SELECT name, seq FROM sqlite_sequence")))
    return {
        "version": version("geoat"),
        "timezone": hub.calendar.name,
        "periods": hub.calendar.periods if hub.calendar.zone else None,
        "user": call.user,
        "open": call.user is LOCAL_USER,
        "map": bool(hub.settings.map),
        "first": first,
        "last": last,
        "collecting": hub.hearing_since is not None,
        "faults": [fault.text for fault in hub.faults.active()],
        "counts": {
            "stored": counts.get("inbox", 0),
            "waiting": hub.store.waiting(),
            "set_aside": counts.get("set_aside", 0),
        },
        "menu": menu(hub, call.user),
    }


def _nodes(call: Call) -> dict[str, Any]:
    now = format_time(datetime.now(timezone.utc))
    return {"time": now, "nodes": nodes.fleet_now(call.hub, *call.query(Query).patterns)}


def _known_node(call: Call) -> str:
    if not call.hub.database.value("SELECT 1 FROM nodes WHERE node = ?", (node := call.path["node"],)):
        raise Refusal(404, f"there is no node {node!r}")
    return node


def _node(call: Call) -> dict[str, Any]:
    node = _known_node(call)
    health = call.hub.database.value("SELECT health FROM nodes WHERE node = ?", (node,))
    return nodes.fleet_now(call.hub, node)[0] | {"health": json.loads(health or "null")}


def _rename(call: Call) -> dict[str, Any]:
    nodes.rename(call.hub, _known_node(call), call.json(_Name).name)
    return _node(call)


def _erase(call: Call) -> dict[str, Any]:
    return {"erased": upkeep.erase(call.hub, _known_node(call))}


def _period(call: Call) -> views.View:
    return views.period(call.hub, views.select(call.hub, call.query(Query)))


def _routes(call: Call) -> views.View:
    query = call.query(Query)
    return views.routes(call.hub, views.select(call.hub, query), query)


def _alerts(call: Call) -> dict[str, Any]:
    query = call.query(Query)
    found = views.alert_list(call.hub, views.select(call.hub, query), query, views.MOST_ALERTS + 1)
    return {"alerts": found[: views.MOST_ALERTS], "more": len(found) > views.MOST_ALERTS}


def _backdrop(call: Call) -> Any:
    if not (pack := call.hub.streets()):
        return None
    from geoat_edge.report.backdrop import backdrop

    return backdrop(pack, views.places(call.hub, call.query(Query)))


class _Download(FileResponse):
    cleanup: contextlib.ExitStack

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self.cleanup:  # also when the browser leaves halfway
            await super().__call__(scope, receive, send)


def _export(call: Call) -> Response:
    hub, query = call.hub, call.query(_Export)
    selection = views.select(hub, query)
    day = datetime.fromtimestamp(selection.first, hub.calendar.zone or timezone.utc).date()
    subject = re.sub(r"[^\w.-]+", "", query.node)[:64].strip("-") or "fleet"
    name = f"{subject}-{'report' if query.format == 'html' else query.what}-{day}.{query.format}"
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(hub.store.scratch()) / "export"
        export(hub, query, selection, query.what, query.format, file, title=query.title, bounded=True)
        download = _Download(file, media_type=_MEDIA_TYPES[query.format], filename=name)
        download.cleanup = stack.pop_all()
    return download


def _set_aside(call: Call) -> dict[str, Any]:
    rows = call.hub.database.rows("SELECT * FROM set_aside ORDER BY number DESC LIMIT 200")
    return {
        "count": call.hub.database.value("SELECT seq FROM sqlite_sequence WHERE name = 'set_aside'") or 0,
        "messages": [
            {
                "time": format_time(datetime.fromtimestamp(row["time"], timezone.utc)),
                **{name: row[name] for name in ("topic", "reason", "bytes")},
                "payload": row["payload"].decode(errors="replace"),
            }
            for row in rows
        ],
    }


ENDPOINTS = [
    Endpoint("GET", "/hub", _about),
    Endpoint("GET", "/nodes", _nodes),
    Endpoint("GET", "/nodes/{node}", _node),
    Endpoint("PUT", "/nodes/{node}/name", _rename, "admin"),
    Endpoint("DELETE", "/nodes/{node}", _erase, "admin"),
    Endpoint("GET", "/period", _period),
    Endpoint("GET", "/routes", _routes),
    Endpoint("GET", "/alerts", _alerts),
    Endpoint("GET", "/backdrop", _backdrop),
    Endpoint("GET", "/export", _export),
    Endpoint("GET", "/set-aside", _set_aside, "admin"),
]

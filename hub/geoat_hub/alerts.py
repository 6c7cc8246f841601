"""Alerts, each with its start and its end joined, whichever comes first."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from geoat_edge.core.messages import Alert
from geoat_hub.store.database import Database, Sql

# An end can be lost with a node's card. A later alert of the same rule then closes it.
_OPEN = """ended IS NULL AND NOT EXISTS (
    SELECT 1 FROM alerts AS later
    WHERE later.node = alerts.node AND later.rule = alerts.rule AND later.began > alerts.began)"""
_SELECT = f"""SELECT node, id, message, name, strftime('%Y-%m-%dT%H:%M:%fZ', began, 'unixepoch') AS start,
    strftime('%Y-%m-%dT%H:%M:%fZ', ended, 'unixepoch') AS "end", {_OPEN} AS open FROM alerts"""
_NAMED = "LEFT JOIN nodes USING (node)"


def keep(sql: Sql, alert: Alert, text: str) -> bool:
    """Whether this is the first word of the alert."""
    assert alert.time
    key = (alert.node, alert.id.rpartition("/")[0] or alert.id)
    ended = alert.time.timestamp() if alert.state == "end" else None
    row = (*key, alert.rule, (alert.start or alert.time).timestamp(), ended, text)
    if sql.execute("INSERT OR IGNORE INTO alerts VALUES (?, ?, ?, ?, ?, ?)", row).rowcount:
        return True
    if ended is not None:  # an end tells of the whole alert
        sql.execute("UPDATE alerts SET ended = ?, message = ? WHERE node = ? AND id = ?", (ended, text, *key))
    return False


def open_by_node(database: Database) -> dict[str, list[dict[str, Any]]]:
    found = defaultdict(list)
    for row in database.rows(f"{_SELECT} INDEXED BY alerts_by_end {_NAMED} WHERE {_OPEN} ORDER BY began"):
        found[row["node"]].append(_shown(row))
    return found


def during(
    database: Database,
    nodes: Sequence[str],
    first: float,
    last: float,
    *,
    most: int,
    rule: str | None = None,
    only_open: bool = False,
) -> list[dict[str, Any]]:
    """Those that held at some time of the period: the open ones, and then the newest first."""
    # The plus keeps SQLite from sorting all of these nodes' alerts, where the newest will do.
    chosen = """+node IN (SELECT value FROM json_each(:nodes)) AND (:rule IS NULL OR rule = :rule)
        AND began < :last ORDER BY began DESC LIMIT :most"""
    values = {"nodes": json.dumps(nodes), "first": first, "last": last, "rule": rule, "most": most}
    rows = database.rows(f"{_SELECT} INDEXED BY alerts_by_end {_NAMED} WHERE {_OPEN} AND {chosen}", values)
    if not only_open:
        closed = f"{_SELECT} {_NAMED} WHERE coalesce(ended, began) >= :first AND NOT open AND {chosen}"
        rows += database.rows(closed, values | {"most": most - len(rows)})
    return [_shown(row) for row in rows]


def _shown(row: Any) -> dict[str, Any]:
    joined = {
        "id": row["id"],
        "name": row["name"],
        "start": row["start"],
        "end": row["end"],
        "open": bool(row["open"]),
    }
    return from_json(row["message"]) | joined

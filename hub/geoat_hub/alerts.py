"""Alerts, each with its start and its end joined, whichever comes first."""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

from geoat_edge.core.messages import Alert, format_time
from geoat_hub.store.database import Database, Sql

# An end can be lost with a node's card. A later alert of the same rule then closes it.
_OPEN = """ended IS NULL AND NOT EXISTS (
    SELECT 1 FROM alerts AS later
    WHERE later.node = alerts.node AND later.rule = alerts.rule AND later.began > alerts.began)"""
_SELECT = f"SELECT alerts.*, name, {_OPEN} AS open FROM alerts LEFT JOIN nodes USING (node)"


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
    for row in database.rows(f"{_SELECT} WHERE {_OPEN} ORDER BY began"):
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
    rows = database.rows(
        f"""{_SELECT} WHERE node IN (SELECT value FROM json_each(:nodes)) AND (:rule IS NULL OR rule = :rule)
            AND began < :end AND (open OR NOT :only_open AND coalesce(ended, began) >= :start)
        ORDER BY open DESC, began DESC LIMIT :most""",
        {
            "nodes": json.dumps(nodes),
            "start": first,
            "end": last,
            "rule": rule,
            "only_open": only_open,
            "most": most,
        },
    )
    return [_shown(row) for row in rows]


def _shown(row: Any) -> dict[str, Any]:
    began, ended = (
        None if seconds is None else format_time(datetime.fromtimestamp(seconds, timezone.utc))
        for seconds in (row["began"], row["ended"])
    )
    joined = {"id": row["id"], "name": row["name"], "start": began, "end": ended, "open": bool(row["open"])}
    return json.loads(row["message"]) | joined

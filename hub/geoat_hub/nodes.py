"""The fleet now: what each node last said, and what it is called."""

import hashlib
import json
import math
import re
import time
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

from geoat_edge.analysis import selection
from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.messages import Health, Record, format_time
from geoat_hub import alerts
from geoat_hub.collector.checking import Checked
from geoat_hub.hub import Hub
from geoat_hub.store.database import Sql

MOST_NODES = 5000
LONGEST_NAME = 100
# A window that comes now began about this long ago.
_WINDOW_AGE_S = 15


class Latest:
    """Gathers what a batch of messages says of each node, so that each row is written once."""

    def __init__(self, sql: Sql, now: float) -> None:
        self._sql, self.now = sql, now
        self.known = {node for (node,) in sql.execute("SELECT node FROM nodes")}
        self._seen: dict[str, float] = {}
        self._firsts: dict[str, float] = {}
        self._newest: dict[tuple[str, str], tuple[float, str]] = {}

    def check_room(self, node: str) -> None:
        if node not in self.known and len(self.known) >= MOST_NODES:
            raise InputError(f"the hub has {MOST_NODES:,} nodes already")

    def hear(self, checked: Checked, retained: bool) -> None:
        """Neither a backlog nor a clock that once ran ahead displaces what the node says now.

        A `retained` message is the broker's old copy, so it tells only of its own time.
        """
        message, when = checked.message, min(checked.time.timestamp(), self.now)
        self._add(message.node)
        self._firsts[message.node] = min(when, self._firsts.get(message.node, when))
        replayed = not isinstance(message, Health) and message.file is not None
        sent = when if retained else self.now
        if not replayed and (not retained or isinstance(message, Health)):
            self._seen[message.node] = max(sent, self._seen.get(message.node, 0))
        if isinstance(message, Health):
            self._offer("health", message.node, sent, checked.text)
        elif isinstance(message, Record):
            if message.clock == "unsynced" and not replayed:
                when = self.now - _WINDOW_AGE_S
            self._offer("record", message.node, when, checked.text)

    def hear_imported(self, node: str, first: float, last: float, last_record: str | None) -> None:
        self._add(node)
        self._firsts[node] = min(first, self._firsts.get(node, first))
        if last_record:
            self._offer("record", node, min(last, self.now), last_record)

    def hear_status(self, node: str, status: bytes, retained: bool) -> None:
        if not status:  # how an operator clears a retired node's retained messages
            self._seen.pop(node, None)
            self._sql.execute(
                "UPDATE nodes SET last_seen = NULL, offline = 0, silent = 0, health = NULL, retired = 1 "
                "WHERE node = ?",
                (node,),
            )
            return
        if status not in (b"online", b"offline"):
            raise InputError("a status is 'online' or 'offline'")
        self._add(node)
        self._sql.execute("UPDATE nodes SET offline = ? WHERE node = ?", (status == b"offline", node))
        if not retained and status == b"online":
            self._seen[node] = self.now

    def save(self) -> None:
        self._sql.executemany(
            "UPDATE nodes SET last_seen = max(coalesce(last_seen, 0), ?), retired = 0 WHERE node = ?",
            [(when, node) for node, when in self._seen.items()],
        )
        self._sql.executemany(
            "UPDATE nodes SET first_time = ?1 WHERE node = ?2 AND coalesce(first_time > ?1, 1)",
            [(when, node) for node, when in self._firsts.items()],
        )
        for (column, node), (when, text) in self._newest.items():
            self._sql.execute(
                f"UPDATE nodes SET {column} = :text, {column}_time = :when "
                f"WHERE node = :node AND coalesce({column}_time, 0) <= :when",
                {"node": node, "when": when, "text": text},
            )

    def _add(self, node: str) -> None:
        if node not in self.known:
            self._sql.execute("INSERT INTO nodes (node) VALUES (?)", (node,))
            self._sql.execute("DELETE FROM erased WHERE digest = ?", (digest(node),))
            self.known.add(node)

    def _offer(self, column: str, node: str, when: float, text: str) -> None:
        if when >= self._newest.get((column, node), (0, ""))[0]:
            self._newest[column, node] = when, text


def digest(node: str) -> str:
    return hashlib.sha256(node.encode()).hexdigest()


def was_erased(sql: Sql, node: str) -> bool:
    """Its retained messages stay at the broker, and would bring it back at each connection."""
    return bool(sql.execute("SELECT 1 FROM erased WHERE digest = ?", (digest(node),)).fetchone())


def matching(hub: Hub, *patterns: str) -> tuple[str, ...]:
    """The known nodes that names, or patterns such as `bus-*`, stand for; all if there are none."""
    if any(len(pattern) > 200 for pattern in patterns):
        raise UsageError("a pattern of nodes has at most 200 characters")
    return selection.matching((node for (node,) in hub.database.rows("SELECT node FROM nodes")), patterns)


def in_service(hub: Hub, chosen: Sequence[str], first: float, last: float) -> tuple[str, ...]:
    """A node is not missing before its first message, nor after its last if it was retired.

    One that is only imported may have died, or been a recorder's one visit; it is missed for a month.
    """
    query = """SELECT node FROM nodes WHERE first_time >= :last
        OR last_seen ISNULL AND NOT offline AND coalesce(record_time, 0) < :first - :month * (NOT retired)"""
    absent = {
        node for (node,) in hub.database.rows(query, {"first": first, "last": last, "month": 31 * 86400})
    }
    return tuple(node for node in chosen if node not in absent)


def first_heard(hub: Hub) -> dict[str, float]:
    """Rounded down to the milliseconds that the store keeps."""
    rows = hub.database.rows("SELECT node, first_time FROM nodes WHERE first_time NOTNULL")
    return {node: math.floor(when * 1000) / 1000 for node, when in rows}


def display_names(hub: Hub) -> dict[str, str]:
    return {row["node"]: row["name"] for row in hub.database.rows("SELECT * FROM nodes WHERE name NOTNULL")}


def rename(hub: Hub, node: str, name: str | None) -> None:
    name = " ".join((name or "").split())
    if len(name) > LONGEST_NAME or re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e]", name):
        raise UsageError(f"a display name has at most {LONGEST_NAME} characters, and no control characters")
    if not hub.database.write("UPDATE nodes SET name = ? WHERE node = ?", (name or None, node)):
        raise UsageError(f"there is no node {node!r}")


def latest_health(hub: Hub) -> dict[str, Health]:
    rows = hub.database.rows("SELECT node, health FROM nodes WHERE health NOTNULL")
    return {node: Health.model_validate_json(health) for node, health in rows}


def fleet_now(hub: Hub, *patterns: str) -> list[dict[str, Any]]:
    """A row for each node, the troubled ones first."""
    wanted, now = set(matching(hub, *patterns)), time.time()
    open_alerts = alerts.open_by_node(hub.database)
    rows = [
        _row(row, open_alerts.get(row["node"], []), now - hub.settings.silent_after)
        for row in hub.database.rows("SELECT * FROM nodes")
        if row["node"] in wanted
    ]
    return sorted(rows, key=lambda row: (not row["troubled"], selection.natural(row["name"] or row["node"])))


def _row(row: Any, open_alerts: list[dict[str, Any]], silent_before: float) -> dict[str, Any]:
    record, health = (json.loads(row[column] or "{}") for column in ("record", "health"))
    seen, level, flags = row["last_seen"], record.get("level", {}), record.get("flags", [])
    if row["offline"]:
        state = "offline"
    else:
        state = "imported" if seen is None else "silent" if seen < silent_before else "online"
    faults, deaf = health.get("faults", []), {"dead", "stuck"}.intersection(flags)
    # A node whose microphone has gone stays online, and its last window grows old.
    recent = bool(record) and row["record_time"] + _WINDOW_AGE_S >= silent_before
    if not faults and seen and deaf:
        faults = [f"the microphone's input is {min(deaf)}"]
    elif not faults and state == "online" and record and not recent:
        faults = ["it is connected, but no current window has come"]
    return {
        "node": row["node"],
        "name": row["name"],
        "state": state,
        "troubled": state in ("offline", "silent") or bool(faults or open_alerts),
        "measuring": state == "online" and recent and not deaf,
        "last_seen": seen and format_time(datetime.fromtimestamp(seen, timezone.utc)),
        "start": record.get("start"),
        "LAeq": level.get("LAeq"),
        "unit": level.get("unit"),
        "tags": record.get("tags", []),
        "flags": flags,
        "position": record.get("position"),
        "faults": faults,
        "alerts": open_alerts,
        "model": health.get("model") or record.get("model"),
        "version": health.get("version"),
        "clips_a_day": (health.get("clips") or {}).get("a_day"),
    }

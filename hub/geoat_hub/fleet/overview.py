"""Who has caught up, and the log, for the command and the page."""

from datetime import datetime, timezone
from typing import Any

from geoat_edge.analysis.selection import natural
from geoat_edge.core.messages import Health, Orders, format_time
from geoat_edge.fleet.orders import Wanted
from geoat_hub.fleet.keyring import Keyring
from geoat_hub.fleet.wishes import names, standing, wanted_of
from geoat_hub.hub import Hub

# Those that need attention come first.
STATES = ("refused", "other key", "behind", "working", "caught up", "no key")


def node_rows(hub: Hub, pattern: str = "*") -> list[dict[str, Any]]:
    entries, ids, rows = standing(hub), [key.public.id for key in Keyring(hub.folder).all()], []
    for row in hub.database.rows(
        "SELECT * FROM nodes LEFT JOIN fleet_orders USING (node) WHERE health NOTNULL"
    ):
        if not names(pattern, node := row["node"]):
            continue
        health, wanted = Health.model_validate_json(row["health"]), wanted_of(node, entries)
        is_issued = row["wanted"] and (Wanted.model_validate_json(row["wanted"]), [row["key"]]) == (
            wanted,
            ids[-1:],
        )
        state = _state(health.orders, ids, row["serial"] if is_issued else None)
        rows.append({
            "node": node, "name": row["name"], "state": state, "offline": bool(row["offline"]),
            "refused": health.orders.refused if health.orders and state == "refused" else None,
            "model": health.model, "map": health.orders and health.orders.map,
            "orders": [entry.number for entry in entries if health.orders and entry.covers(node)],
        })  # fmt: skip
    return sorted(rows, key=lambda row: (STATES.index(row["state"]), natural(row["node"])))


def _state(orders: Orders | None, key_ids: list[str], serial: int | None) -> str:
    if not orders:
        return "no key"
    if orders.key not in key_ids:
        return "other key"
    if not serial or orders.received != serial:
        return "behind"
    return "refused" if orders.refused else "caught up" if orders.in_force == serial else "working"


def log_rows(hub: Hub, most: int) -> list[dict[str, Any]]:
    """The newest first, and every entry that still counts, however old."""
    query = """SELECT number, time, who, pattern, kind, text, state,
        CASE state WHEN 'staged' THEN progress END AS progress,
        json_extract(content, '$.changes.rules') AS rules
        FROM fleet_log LEFT JOIN fleet_rollouts USING (number)
        WHERE state IN ('standing', 'staged') OR number > (SELECT max(number) FROM fleet_log) - ?
        ORDER BY number DESC"""
    return [
        dict(row) | {"time": format_time(datetime.fromtimestamp(row["time"], timezone.utc))}
        for row in hub.database.rows(query, (most,))
    ]

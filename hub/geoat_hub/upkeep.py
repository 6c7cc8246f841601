"""Moving the inbox into the files, retention, and erasing a node."""

import time

from geoat_edge.analysis.calendar import DAY_S
from geoat_edge.core.errors import UsageError
from geoat_hub.hub import Hub
from geoat_hub.nodes import digest
from geoat_hub.store.layout import day_of, start_of
from geoat_hub.store.store import INBOX_ROWS


def move_inbox(hub: Hub) -> None:
    store = hub.store
    if time.monotonic() - store.moved_at >= hub.settings.parquet_every or store.waiting() >= INBOX_ROWS:
        store.empty_inbox(hub.check_stopping)
        apply_retention(hub)  # a backlog may have brought a day back


def mend_roll_ups(hub: Hub) -> None:
    hub.store.mend_roll_ups(hub.check_stopping)


def first_kept_day(hub: Hub) -> str | None:
    return day_of(time.time() - hub.settings.keep_days * DAY_S) if hub.settings.keep_days else None


def apply_retention(hub: Hub) -> None:
    """By whole UTC days. Files go first, since that needs no free space."""
    if not (day := first_kept_day(hub)):
        return
    hub.store.drop_days_before(day)
    with hub.database.writing() as sql:
        for statement in (
            "DELETE FROM inbox WHERE day < :day",
            "DELETE FROM alerts WHERE coalesce(ended, began) < :time",
            "DELETE FROM set_aside WHERE time < :time",
            "DELETE FROM notices WHERE time < :time",
            "UPDATE nodes SET record = NULL WHERE record_time < :time AND record NOTNULL",
            "UPDATE nodes SET health = NULL WHERE health_time < :time AND health NOTNULL",
        ):
            sql.execute(statement, {"day": day, "time": start_of(day)})


def erase(hub: Hub, node: str) -> int:
    """Gives the number of messages. The node's name goes last, so that a run that was cut can be repeated."""
    known = "SELECT 1 FROM nodes WHERE node = ?1 UNION SELECT 1 FROM set_aside WHERE node = ?1"
    if not hub.database.value(known, (node,)):
        raise UsageError(f"there is no node {node!r}")
    waiting = hub.database.value("SELECT count(*) FROM inbox WHERE node = ?", (node,))
    rows = hub.store.erase(node)
    for part in hub.parts:
        if part.erase:
            part.erase(hub, node)
    with hub.database.writing() as sql:
        for table in ("inbox", "alerts", "notices", "set_aside", "nodes"):
            sql.execute(f"DELETE FROM {table} WHERE node = ?", (node,))
        sql.execute("REPLACE INTO erased VALUES (?)", (digest(node),))
    hub.database.scrub()
    return rows + waiting

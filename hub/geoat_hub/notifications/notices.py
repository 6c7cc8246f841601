"""What people are to be told. A notice is written with its cause, in one transaction, so it is made once."""

import time
from datetime import datetime, timezone

from geoat_edge.core.messages import Alert
from geoat_hub.hub import Hub

_LATE_S = 300
# Nodes that drop together spoke last at different times. Their notices wait this share of --silent-after.
_GATHERING = 0.25


def note(hub: Hub, kind: str, node: str | None, text: str, wait_s: float = 0) -> None:
    """`kind` is a key of `sending.HEADINGS`. The node's name is put before `text`."""
    if hub.settings.notify:
        now = time.time()
        row = (now, now + wait_s, kind, node, text)
        hub.database.write("INSERT INTO notices VALUES (NULL, ?, ?, ?, ?, ?)", row)


def note_alert(hub: Hub, alert: Alert) -> None:
    assert alert.time
    heard = ", ".join(tag.label[:60] for tag in alert.tags[:5])
    text = (
        f"{alert.rule[:100]}, from {_local(hub, alert.start or alert.time)}: "
        f"LAeq {alert.LAeq:.1f} and LAFmax {alert.LAFmax:.1f} {alert.unit}"
    )
    text += f"; heard: {heard}" if heard else ""
    text += " (reported late)" if alert.time.timestamp() < time.time() - _LATE_S else ""
    note(hub, "alert", alert.node, text)


def watch_silence(hub: Hub) -> None:
    """While the hub itself hears nothing, that is the news, and no node is blamed."""
    if hub.broker is None:
        return
    now, limit_s = time.time(), hub.settings.silent_after
    since, wait_s = hub.hearing_since, _GATHERING * limit_s
    _watch_hub(hub, now)
    fallen = "NOT silent AND last_seen < :before" if since and since < now - limit_s else "0"
    query = f"SELECT node, last_seen, silent FROM nodes WHERE {fallen} OR silent AND last_seen >= :before"
    if not hub.database.rows(query, {"before": now - limit_s}):
        return
    with hub.database.writing() as sql:
        for node, last_seen, was_silent in sql.execute(query, {"before": now - limit_s}).fetchall():
            sql.execute("UPDATE nodes SET silent = ? WHERE node = ?", (not was_silent, node))
            when = _local(hub, datetime.fromtimestamp(last_seen, timezone.utc))
            if was_silent:
                note(hub, "back", node, f"heard again at {when}", wait_s)
            else:
                note(hub, "silent", node, f"silent since {when}", wait_s)


def _watch_hub(hub: Hub, now: float) -> None:
    lost = [fault for fault in hub.faults.active() if fault.code.startswith("broker.")]
    if hub.recall("deaf"):
        if hub.hearing_since:
            with hub.database.writing():
                hub.remember("deaf", None)
                note(hub, "hub", None, "The hub hears the broker again.")
    elif not hub.hearing_since and lost and lost[0].since.timestamp() < now - hub.settings.silent_after:
        with hub.database.writing():
            hub.remember("deaf", now)
            note(hub, "hub", None, f"The hub hears no node: {lost[0].text}")


def _local(hub: Hub, moment: datetime) -> str:
    return moment.astimezone(hub.calendar.zone or timezone.utc).strftime("%Y-%m-%d %H:%M:%S %Z")

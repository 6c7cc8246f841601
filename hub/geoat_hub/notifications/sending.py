"""Sends notices through Apprise. All that waits goes in one message, and each target has its own place."""

import functools
import hashlib
import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from geoat_edge.core.errors import UsageError
from geoat_edge.core.text import printable
from geoat_hub.hub import Hub

HEADINGS = {
    "hub": ("the hub", "the hub"),
    "alert": ("1 alert", "{} alerts"),
    "silent": ("1 node is silent", "{} nodes are silent"),
    "back": ("1 node is back", "{} nodes are back"),
}
_LINES_OF_A_KIND = 50
_GIVE_UP_AFTER_S = 7 * 86400
# Chat services read <!channel>, <@id> and @everyone even in plain text.
_HARMLESS = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "@\u200b"})


class Target(NamedTuple):
    key: str
    name: str
    """Its place in the list and its service. The URL holds secrets."""
    sender: Any


@functools.cache
def targets(urls: tuple[str, ...]) -> list[Target]:
    if not urls:
        return []
    import apprise

    found = apprise.Apprise()
    for number, url in enumerate(urls, 1):
        if not found.add(url):
            raise UsageError(
                f"--notify: Apprise does not understand URL {number}; "
                "examples are mailtos://USER:PASSWORD@HOST?to=ADDRESS and jsons://HOST/PATH"
            )
    unique = {hashlib.sha256(service.url().encode()).hexdigest(): service for service in found}
    return [
        Target(key, f"target {number} ({service.service_name})", apprise.Apprise(service))
        for number, (key, service) in enumerate(unique.items(), 1)
    ]


def enrol(hub: Hub) -> None:
    """A new target is told what happens from now on."""
    known = {key for (key,) in hub.database.rows("SELECT target FROM notified")}
    for target in targets(hub.settings.notify):
        if target.key not in known:
            hub.database.write(
                "INSERT INTO notified SELECT ?, coalesce(max(number), 0), 0 FROM notices", (target.key,)
            )


def send_due(hub: Hub) -> None:
    for target in targets(hub.settings.notify):
        _send_to(hub, target)
    old = (time.time() - _GIVE_UP_AFTER_S,)
    if hub.database.value("SELECT time < ? FROM notices ORDER BY number LIMIT 1", old):
        hub.database.write("DELETE FROM notices WHERE time < ?", old)


def _send_to(hub: Hub, target: Target) -> None:
    now = time.time()
    [(done, tried)] = hub.database.rows("SELECT number, time FROM notified WHERE target = ?", (target.key,))
    if 0 <= now - tried < hub.settings.notify_every:
        return
    waiting = hub.database.rows(
        "SELECT notices.*, name FROM notices LEFT JOIN nodes USING (node) WHERE number > ? ORDER BY number",
        (done,),
    )
    if not any(notice["due"] <= now for notice in waiting):
        return
    # First, so that a disk that could not note the success does not cause a repeat each second.
    hub.database.write("UPDATE notified SET time = ? WHERE target = ?", (now, target.key))
    title, body = _compose(waiting, hub.settings.public_url)
    urgent = any(notice["kind"] != "back" for notice in waiting)
    sent = target.sender.notify(body, title, "warning" if urgent else "success", body_format="text")
    failure = f"cannot notify {target.name}; it is tried again each {hub.settings.notify_every:g} s"
    hub.faults.set(f"notify.{target.key}", None if sent else failure)
    if sent:
        last = waiting[-1]["number"]
        hub.database.write("UPDATE notified SET number = ? WHERE target = ?", (last, target.key))


def _compose(notices: Sequence[sqlite3.Row], link: str | None) -> tuple[str, str]:
    lines = defaultdict(list)
    for notice in notices:
        who = f"{notice['name']} ({notice['node']})" if notice["name"] else notice["node"]
        line = f"{who}: {notice['text']}" if who else notice["text"]
        lines[notice["kind"]].append(printable(line).translate(_HARMLESS))
    headings, sections = [], []
    for kind, (one, several) in HEADINGS.items():
        if found := lines[kind]:
            headings.append(one if len(found) == 1 else several.format(len(found)))
            more = len(found) - _LINES_OF_A_KIND
            sections.append("\n".join(found[:_LINES_OF_A_KIND] + [f"and {more} more"] * (more > 0)))
    return f"geoat: {', '.join(headings)}", "\n\n".join([*sections, link] if link else sections)

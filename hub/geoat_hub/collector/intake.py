"""Puts a batch of messages on disk, in one transaction."""

import logging
import sqlite3
import time
from collections.abc import Sequence

from paho.mqtt.client import topic_matches_sub
from pydantic import ValidationError

from geoat_edge.core.errors import GeoatError, InputError, first_problem
from geoat_edge.core.messages import Alert, Record
from geoat_edge.mqtt.connection import Incoming
from geoat_hub import alerts, nodes
from geoat_hub.collector.checking import KINDS, Checked, check, check_node
from geoat_hub.hub import Hub
from geoat_hub.notifications.notices import note_alert
from geoat_hub.store.database import Sql

log = logging.getLogger(__name__)

CLOCK_AGREES_S = 30
SET_ASIDE_KEPT, SET_ASIDE_BYTES = 10_000, 16_000


class Intake:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._takers = {topic: take for part in hub.parts for topic, take in part.subscriptions.items()}
        self.topics = [*(f"geoat/+/{name}" for name in (*KINDS, "status")), *self._takers]

    def take(self, batch: Sequence[Incoming]) -> None:
        """Raises only if the disk fails, and then nothing of the batch is kept."""
        now = time.time()
        checked = [self._checked(incoming) for incoming in batch]  # before other writers must wait
        with self._hub.database.writing() as sql:
            latest = nodes.Latest(sql, now)
            for incoming, message in zip(batch, checked, strict=True):
                node = incoming.topic.split("/")[1]
                try:
                    if isinstance(message, Exception):
                        raise message
                    self._take(sql, latest, node, incoming, message)
                except (OSError, sqlite3.OperationalError):
                    raise
                except Exception as error:
                    _set_aside(sql, now, node, incoming, error)
            latest.save()

    def _checked(self, incoming: Incoming) -> Checked | Exception | None:
        _, node, kind = incoming.topic.split("/", 2)
        try:
            check_node(node)
            if kind not in KINDS or (kind == "health" and not incoming.payload):
                return None
            checked = check(kind, incoming.payload)
            if checked.message.node != node:
                raise InputError(f"it names the node {checked.message.node[:64]!r}, which is not its topic's")
        except Exception as error:
            return error
        return checked

    def _take(
        self, sql: Sql, latest: nodes.Latest, node: str, incoming: Incoming, checked: Checked | None
    ) -> None:
        if node not in latest.known:
            if incoming.retained and nodes.was_erased(sql, node):
                return
            latest.check_room(node)
        if checked:
            row = (checked.kind, node, checked.time.date().isoformat(), _for_store(checked, latest.now))
            sql.execute("INSERT INTO inbox (kind, node, day, message) VALUES (?, ?, ?, ?)", row)
            latest.hear(checked, incoming.retained)
            if isinstance(checked.message, Alert) and alerts.keep(sql, checked.message, checked.text):
                note_alert(self._hub, checked.message)
        elif incoming.topic in (f"geoat/{node}/status", f"geoat/{node}/health"):
            latest.hear_status(node, incoming.payload, incoming.retained)
        for topic, take in self._takers.items():
            if (
                topic_matches_sub(topic, incoming.topic)
                if not checked
                else topic.endswith(f"/{checked.kind}")
            ):
                with self._hub.database.writing():
                    take(self._hub, node, incoming)


def _for_store(checked: Checked, now: float) -> str:
    """Views leave out windows from an unsynchronised clock. One that ends as it arrives is on time anyway."""
    record = checked.message
    if isinstance(record, Record) and record.clock == "unsynced" and record.file is None:
        late_s = now - checked.time.timestamp() - record.duration_s
        if abs(late_s) <= CLOCK_AGREES_S:
            return checked.text.replace('"clock":"unsynced"', '"clock":"hub"', 1)
    return checked.text


def _set_aside(sql: Sql, now: float, node: str, incoming: Incoming, error: Exception) -> None:
    if isinstance(error, ValidationError):
        reason = first_problem(error)
    else:
        reason = str(error) if isinstance(error, GeoatError | ValueError) else repr(error)
    # The hub's key opens even the start of a clip, and here nothing would delete it or log who listened.
    kept = b"" if incoming.topic.endswith("/clips") else incoming.payload[:SET_ASIDE_BYTES]
    row = (now, node[:200], incoming.topic[:200], reason[:300], len(incoming.payload), kept)
    number = sql.execute("INSERT INTO set_aside VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0
    sql.execute("DELETE FROM set_aside WHERE number <= ?", (number - SET_ASIDE_KEPT,))
    if number <= 10 or number.bit_count() == 1:  # a node that keeps sending rubbish must not fill the log
        log.warning("set aside message %d, on %r: %r", number, row[2], row[3])

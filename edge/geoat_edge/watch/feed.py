"""Keeps a fleet up to date from the broker."""

import contextlib
import secrets
import threading
from datetime import datetime, timezone

from geoat_edge.core.errors import ServiceError
from geoat_edge.mqtt.connection import Connection, keep_connected
from geoat_edge.mqtt.settings import BrokerSettings
from geoat_edge.watch.fleet import Fleet

TOPICS = "geoat/+/status", "geoat/+/health", "geoat/+/windows"
WAKE_S = 0.2


class Feed:
    """A context manager. A first connection that fails is an error; later ones are retried."""

    def __init__(self, settings: BrokerSettings, fleet: Fleet) -> None:
        self.fleet = fleet
        self.fault: str | None = None
        self._settings = settings
        self._client_id = f"geoat-watch-{secrets.token_hex(4)}"
        self._stop = threading.Event()
        self._first: Connection | None = None
        self._thread = threading.Thread(
            target=keep_connected, args=(self._session, self._report, self._stop), daemon=True
        )

    def __enter__(self) -> "Feed":
        self._first = Connection(self._settings, self._client_id)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join(2 * WAKE_S)

    def _report(self, fault: str) -> None:
        self.fault = fault

    def _session(self) -> None:
        connection, self._first = self._first or Connection(self._settings, self._client_id), None
        with contextlib.closing(connection):
            topics = {connection.subscribe(topic): topic for topic in TOPICS}
            while not self._stop.is_set():
                traffic = connection.exchange(WAKE_S)
                for packet, verdict in traffic.answers:
                    if verdict.is_failure:
                        raise ServiceError(f"{connection.broker} refuses {topics[packet]} ({verdict})")
                    self.fault = None
                for message in traffic.messages:
                    self.fleet.hear(message, datetime.now(timezone.utc))

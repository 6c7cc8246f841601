"""Keeps a fleet up to date from the broker."""

import threading
from datetime import datetime, timezone

from geoat_edge.core.faults import FaultRegister
from geoat_edge.mqtt.client import Client
from geoat_edge.mqtt.client_ids import spare_id
from geoat_edge.mqtt.settings import BrokerSettings
from geoat_edge.watch.fleet import Fleet


class Feed:
    """A context manager. A first connection that fails is an error; later ones are retried."""

    def __init__(self, settings: BrokerSettings, fleet: Fleet) -> None:
        self.fleet, self._faults = fleet, FaultRegister()
        self._client = Client(
            settings, spare_id(settings, settings.mqtt_client_id, "geoat-watch"), self._faults
        )
        self._news = self._client.subscribe("geoat/+/status", "geoat/+/health", "geoat/+/windows", qos=0)

    def __enter__(self) -> "Feed":
        self._client.connect_now()
        self._client.__enter__()
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._client.__exit__()

    @property
    def fault(self) -> str:
        return "; ".join(fault.text for fault in self._faults.active())

    def _follow(self) -> None:
        while messages := self._news.receive():
            for message in messages:
                self.fleet.hear(message, datetime.now(timezone.utc))

"""Takes messages from the broker, and acknowledges each once it is on disk."""

import sqlite3
import time
from collections.abc import Callable

from geoat_edge.mqtt.client import Client
from geoat_edge.mqtt.connection import Incoming
from geoat_hub.collector.intake import Intake
from geoat_hub.hub import Hub

_WAKE_S = 0.2
# Messages that come within this time share one write to the disk.
_GATHER_S = 0.05
_RETRY_S = 1.0


def collector(hub: Hub) -> Callable[[], None]:
    """Sets `hub.broker`, and gives the loop, which runs until the hub stops."""
    intake = Intake(hub)
    client = hub.broker = Client(hub.settings, hub.client_id(), faults=hub.faults, persistent=True)
    inbox = client.subscribe(*intake.topics, qos=1)

    def store(batch: list[Incoming]) -> bool:
        """Tries until it has worked, or the hub stops. Meanwhile the broker holds what follows."""
        while not hub.stopping.is_set():
            try:
                intake.take(batch)
            except (OSError, sqlite3.Error) as error:
                hub.hearing_since = None
                hub.faults.set("store.disk", f"cannot store messages, so they wait at the broker: {error}")
                hub.stopping.wait(_RETRY_S)
            else:
                hub.faults.set("store.disk", None)
                return True
        return False

    def run() -> None:
        with client:
            while not hub.stopping.is_set():
                hearing = client.connected and inbox.subscribed.is_set()
                hub.hearing_since = (hub.hearing_since or time.time()) if hearing else None
                if (batch := inbox.receive(timeout_s=_WAKE_S)) and store(batch):
                    inbox.acknowledge(batch)
                    hub.stopping.wait(_GATHER_S if len(batch) < 10 else 0)

    return run

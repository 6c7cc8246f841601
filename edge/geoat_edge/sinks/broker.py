"""What the daemon and replay call to get their messages to a broker."""

import math
import time
from collections.abc import Sequence

from geoat_edge.core.messages import Delivery, Event, Health, Record, is_deaf
from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.credentials import login, tls_context
from geoat_edge.mqtt.link import Doorbell, Link
from geoat_edge.mqtt.outbox import Outbox
from geoat_edge.mqtt.settings import PublishSettings
from geoat_edge.mqtt.store import ReplayStore, Store
from geoat_edge.sinks.fiware import Fiware
from geoat_edge.sinks.home_assistant import HomeAssistant

# About two days of records.
MEMORY_BYTES = 8_000_000
LAST_COMMIT_S = 0.7


class Publisher:
    """A context manager. No method waits for the network except `drain`; leaving takes under 2 s.

    With `live=False`, for replay, it has its own client id and outbox, drops nothing, keeps the order,
    and publishes no current state.
    """

    def __init__(self, settings: PublishSettings, labels: Sequence[str], live: bool) -> None:
        # A wrong path is a mistake to name now, not an outage to sit out.
        login(settings)
        tls_context(settings)
        self._settings, self._live = settings, live
        doorbell = Doorbell()
        if live:
            self._outbox = Outbox(Store(settings), MEMORY_BYTES, doorbell.ring)
        else:
            self._outbox = Outbox(ReplayStore(settings), math.inf, doorbell.ring)
        self._link = Link(settings, self._outbox, doorbell, live)
        post = self._link.post
        self._assistant = HomeAssistant(settings, labels, post) if live and settings.home_assistant else None
        self._fiware = Fiware(settings, post) if live and settings.fiware else None

    def __enter__(self) -> "Publisher":
        self._outbox.start()
        if self._assistant:
            self._assistant.announce()
        self._link.start({self._assistant.birth_topic: self._assistant.hear_birth} if self._assistant else {})
        return self

    def __exit__(self, *_: object) -> None:
        self._link.close()
        self._outbox.close(LAST_COMMIT_S)

    @property
    def connected(self) -> bool:
        return self._link.connected

    def send(self, *messages: Record | Event) -> bool:
        """Queue all in one commit. False if the disk has not taken them within a second; they still go."""
        for message in messages:
            for back_end in (self._assistant, self._fiware):
                if back_end and isinstance(message, Record) and not is_deaf(message.flags):
                    back_end.show(message)
        outgoing = [self._encode("windows" if isinstance(m, Record) else "events", m) for m in messages]
        return self._outbox.put(outgoing, ahead=self._live and self._link.connected)

    def send_health(self, health: Health) -> None:
        self._link.post(self._encode("health", health)._replace(retain=True))

    def set_labels(self, labels: Sequence[str]) -> None:
        if self._assistant:
            self._assistant.set_labels(labels)

    def delivery(self) -> Delivery:
        faults = self._link.faults + (self._fiware.faults if self._fiware else [])
        return self._outbox.delivery(self._link.connected, faults)

    def drain(self, patience_s: float) -> int:
        """Wait until all is answered, or nothing has been for `patience_s`. Returns what is still queued."""
        self._outbox.counted.wait(patience_s)
        last_seen, deadline = None, 0.0
        while (state := self.delivery()).queued > state.refused:
            if (state.queued, state.refused) != last_seen:
                last_seen, deadline = (state.queued, state.refused), time.monotonic() + patience_s
            if time.monotonic() >= deadline:
                break
            time.sleep(0.02)
        return state.queued

    def _encode(self, topic: str, message: Record | Event | Health) -> Outgoing:
        return Outgoing(self._settings.topic(topic), message.model_dump_json().encode())

"""Records, events and alerts go to the broker through an outbox."""

import math
import time

from typing_extensions import Self

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.messages import Alert, Delivery, Event, Health, Record
from geoat_edge.mqtt.client import Client
from geoat_edge.mqtt.client_ids import node_id, spare_id
from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.outbox import Outbox
from geoat_edge.mqtt.settings import PublishSettings
from geoat_edge.mqtt.store import ReplayStore, Store
from geoat_edge.sinks.sink import Findings, Sink

TOPICS = {Record: "windows", Event: "events", Alert: "alerts", Health: "health"}
# More than a day of records.
MEMORY_BYTES = 8_000_000
LAST_COMMIT_S = 0.7
REPLAY_PATIENCE_S = 15


class _OutboxSink(Sink):
    """No method waits for the network except `drain`."""

    def __init__(self, settings: PublishSettings, faults: FaultRegister, outbox: Outbox, client: Client):
        self._settings, self._faults, self.outbox, self.client = settings, faults, outbox, client

    def __enter__(self) -> Self:
        self.outbox.start(self.client.wake)
        self.client.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.client.__exit__()
        self.outbox.close(LAST_COMMIT_S)

    @property
    def connected(self) -> bool:
        return self.client.connected

    def take(self, findings: Findings) -> None:
        self.send(*findings.alerts, *filter(None, [findings.record]), *findings.events)

    def send(self, *messages: Record | Event | Alert) -> bool:
        """Queue all in one commit. False if the disk has not taken them within a second; they still go."""
        return self.outbox.put([self._encode(message) for message in messages], self._overtakes_backlog())

    def delivery(self) -> Delivery:
        queued, dropped, durable = self.outbox.state()
        parts = ("broker.", "outbox.", "fiware.")
        return Delivery(
            connected=self.connected,
            queued=queued,
            refused=min(self.client.refused, queued),
            dropped=dropped,
            durable=durable,
            faults=[fault.text for fault in self._faults.active() if fault.code.startswith(parts)],
        )

    def drain(self, patience_s: float) -> int:
        """Wait until all is answered, or nothing has been for `patience_s`. Returns what is still queued."""
        self.outbox.counted.wait(patience_s)
        last_seen, deadline = None, 0.0
        while (state := self.delivery()).queued > state.refused:
            if (state.queued, state.refused) != last_seen:
                last_seen, deadline = (state.queued, state.refused), time.monotonic() + patience_s
            if time.monotonic() >= deadline:
                break
            time.sleep(0.02)
        return state.queued

    def _overtakes_backlog(self) -> bool:
        return False

    def _encode(self, message: Record | Event | Alert | Health) -> Outgoing:
        return Outgoing(self._settings.topic(TOPICS[type(message)]), message.model_dump_json().encode())


class BrokerSink(_OutboxSink):
    """A running node's. Other sinks share its `client` and its `outbox`. Leaving takes under 2 s."""

    def __init__(self, settings: PublishSettings, faults: FaultRegister) -> None:
        outbox = Outbox(Store(settings), MEMORY_BYTES, faults)
        client = Client(
            settings, node_id(settings), faults, status_topic=settings.topic("status"), outbox=outbox
        )
        super().__init__(settings, faults, outbox, client)

    def take_health(self, health: Health) -> None:
        self.client.post(self._encode(health)._replace(retain=True))

    def _overtakes_backlog(self) -> bool:
        return self.connected


class ReplayBrokerSink(_OutboxSink):
    """Has its own client id and outbox, drops nothing, and ends only once the broker has everything."""

    def __init__(self, settings: PublishSettings) -> None:
        faults = FaultRegister()
        outbox = Outbox(ReplayStore(settings), math.inf, faults)
        client_id = spare_id(settings, settings.mqtt_client_id, f"geoat-{settings.node}-replay")
        client = Client(settings, client_id, faults, outbox=outbox)
        super().__init__(settings, faults, outbox, client)

    def __exit__(self, *failure: object) -> None:
        try:
            if not any(failure) and (queued := self.drain(REPLAY_PATIENCE_S)):
                delivery = self.delivery()
                fate = "go out with the next replay --mqtt" if delivery.durable else "could not be saved"
                cause = "; ".join(delivery.faults) or "the broker does not acknowledge them"
                raise ServiceError(f"{queued} messages are still queued, and {fate}: {cause}")
        finally:
            super().__exit__()

"""Messages from the broker, which wait for their subscriber to take and acknowledge them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from paho.mqtt.matcher import MQTTMatcher

from geoat_edge.core.faults import FaultRegister
from geoat_edge.mqtt.connection import MOST_UNACKNOWLEDGED, Connection, Incoming, Receipt, Traffic


class Subscription:
    """For any thread. At QoS 1 every message must be acknowledged, or those after it cannot be."""

    def __init__(self, topics: Sequence[str], qos: int, wake_client: Callable[[], None]) -> None:
        self.topics, self.qos, self._wake_client = topics, qos, wake_client
        self.subscribed = threading.Event()
        """Set once the broker has granted the topics."""
        self.closed = False
        self._waiting: list[Incoming] = []
        self._changed = threading.Condition()
        self._filters = MQTTMatcher()
        for topic in topics:
            self._filters[topic] = True

    def covers(self, topic: str) -> bool:
        return any(self._filters.iter_match(topic))

    def receive(self, timeout_s: float | None = None) -> list[Incoming]:
        """All that wait, in order. Empty after the timeout, or once the client has ended."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self.closed, timeout_s)
            messages, self._waiting = self._waiting, []
        return messages

    def acknowledge(self, messages: Iterable[Incoming]) -> None:
        """Until then, a persistent session gets them again on its next connection."""
        for message in messages:
            if message.receipt:
                message.receipt.holders.discard(self)
        self._wake_client()

    def _offer(self, messages: Iterable[Incoming]) -> None:
        with self._changed:
            for message in messages:
                # The broker limits what awaits an acknowledgement. Nothing limits the rest.
                if message.receipt:
                    message.receipt.holders.add(self)
                if message.receipt or len(self._waiting) < MOST_UNACKNOWLEDGED:
                    self._waiting.append(message)
            self._changed.notify_all()

    def _forget_excess(self) -> None:
        """Each new connection brings a stalled subscriber the same messages again."""
        with self._changed:
            del self._waiting[MOST_UNACKNOWLEDGED:]


class Subscriptions:
    """The client's side of them. Only `add` and `close` are for other threads."""

    def __init__(self, wake_client: Callable[[], None], faults: FaultRegister) -> None:
        self._wake_client, self._faults = wake_client, faults
        self._all: list[Subscription] = []
        self._asked = 0
        self._unanswered: dict[int, Subscription] = {}
        self._receipts: deque[Receipt] = deque()

    def add(self, topics: Sequence[str], qos: int) -> Subscription:
        self._all.append(subscription := Subscription(topics, qos, self._wake_client))
        self._wake_client()
        return subscription

    def close(self) -> None:
        for subscription in self._all:
            subscription.closed = True
            subscription._offer([])

    def begin(self) -> None:
        self._asked, self._unanswered, self._receipts = 0, {}, deque()
        self._faults.set("broker.subscription", None)
        for subscription in self._all:
            subscription._forget_excess()

    def send(self, connection: Connection) -> None:
        for subscription in self._all[self._asked :]:
            self._unanswered[connection.subscribe(subscription.topics, subscription.qos)] = subscription
            self._asked += 1
        # MQTT wants acknowledgements in the order of the messages.
        while self._receipts and not self._receipts[0].holders:
            connection.acknowledge(self._receipts.popleft())

    def hear(self, traffic: Traffic) -> None:
        for packet, verdict in traffic.answers:
            if (subscription := self._unanswered.pop(packet, None)) and verdict.is_failure:
                fault = f"the broker refuses to send {', '.join(subscription.topics)} ({verdict})"
                self._faults.set("broker.subscription", f"{fault}; allow reading in its ACL")
            elif subscription:
                subscription.subscribed.set()
        if traffic.messages:
            self._receipts.extend(message.receipt for message in traffic.messages if message.receipt)
            for subscription in self._all:
                subscription._offer(m for m in traffic.messages if subscription.covers(m.topic))

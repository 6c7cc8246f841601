"""What the broker will not take, and when to ask it again."""

import logging
import math
import time
from dataclasses import dataclass
from typing import NamedTuple

from geoat_edge.mqtt.connection import LARGEST_PACKET, Outgoing

log = logging.getLogger(__name__)

TOO_LARGE = "Packet too large"
RETRY_S = 20.0
# Keeps the retries of one topic to about 2 MB a day.
RETRY_BYTES_PER_S = 25
STRIKES = 3
FIRST_BAN_S, LONGEST_BAN_S = 30.0, 600.0


class Parcel(NamedTuple):
    key: int | None
    """Its key in the outbox; None for status, health and the like."""
    message: Outgoing


@dataclass
class _Refusal:
    sample: Parcel
    retry_at: float


class _Hold(NamedTuple):
    reason: str
    length_s: float
    until: float


class Refusals:
    """One sample for each topic and reason. Only the sample is retried, to spare a metered link.

    Some brokers hang up after each refusal. Its topic is then held back for a while, so that others pass.
    """

    def __init__(self) -> None:
        self._by_cause: dict[tuple[str, str], _Refusal] = {}
        self._holds: dict[str, _Hold] = {}

    @property
    def faults(self) -> list[str]:
        return [_describe(*cause) for cause in list(self._by_cause)]

    def add(self, parcel: Parcel, reason: str) -> None:
        cause = (parcel.message.topic, reason)
        if not (known := self._by_cause.get(cause)):
            log.warning("%s", _describe(*cause))
        elif parcel.key is not None and known.sample.message.packet_size < parcel.message.packet_size:
            parcel = known.sample
        cost_s = 0 if reason == TOO_LARGE else parcel.message.packet_size / RETRY_BYTES_PER_S
        self._by_cause[cause] = _Refusal(parcel, time.monotonic() + max(RETRY_S, cost_s))

    def lift(self, parcel: Parcel) -> bool:
        """Forget the refusals of which `parcel` is the sample. True if there were any."""
        causes = [
            cause
            for cause, refusal in self._by_cause.items()
            if refusal.sample.key == parcel.key and cause[0] == parcel.message.topic
        ]
        for cause in causes:
            del self._by_cause[cause]
            self._holds.pop(parcel.message.topic, None)
        return bool(causes)

    def hung_up_after(self, topic: str, reason: str) -> None:
        last = self._holds.get(topic)
        length_s = min(2 * last.length_s, LONGEST_BAN_S) if last else FIRST_BAN_S
        self._holds[topic] = _Hold(reason, length_s, time.monotonic() + length_s)

    def held_for(self, topic: str) -> str | None:
        hold = self._holds.get(topic)
        return hold.reason if hold and time.monotonic() < hold.until else None

    def retry_soon(self) -> None:
        for refusal in self._by_cause.values():
            refusal.retry_at = 0

    def next_due(self) -> Parcel | None:
        for refusal in self._by_cause.values():
            if refusal.retry_at <= time.monotonic() and not self.held_for(refusal.sample.message.topic):
                refusal.retry_at = time.monotonic() + RETRY_S
                return refusal.sample
        return None


def _describe(topic: str, reason: str) -> str:
    advice = {TOO_LARGE: "; raise its size limit", "Not authorized": "; allow the topic in its ACL"}
    return f"the broker refuses messages on {topic} ({reason}){advice.get(reason, '')}"


class SizeLimit:
    """The largest packet that the broker takes.

    Some brokers, and all under MQTT 3.1.1, name no limit and just hang up. So a packet larger than any
    answered on this connection travels alone, and a size that ends three connections is banned for a while.
    """

    def __init__(self) -> None:
        self._announced = LARGEST_PACKET
        self._answered = 0
        self._suspect, self._strikes = math.inf, 0
        self._banned_until = 0.0

    def connected(self, announced: int) -> None:
        self._announced, self._answered = announced, 0

    def allows(self, size: int) -> bool:
        return size <= self._announced and (size < self._suspect or time.monotonic() >= self._banned_until)

    def is_untried(self, size: int) -> bool:
        return size > self._answered

    def answered(self, size: int) -> None:
        self._answered = max(size, self._answered)
        if size >= self._suspect:
            self._suspect, self._strikes, self._banned_until = math.inf, 0, 0.0

    def hung_up_on(self, size: int) -> None:
        self._suspect, self._strikes = min(size, self._suspect), self._strikes + 1
        if self._strikes >= STRIKES:
            ban_s = min(FIRST_BAN_S * (self._strikes - STRIKES + 1), LONGEST_BAN_S)
            self._banned_until = time.monotonic() + ban_s

"""What the broker will not take, and when to ask it again."""

import math
import time
from dataclasses import dataclass, field

from geoat_edge.core.backoff import Backoff
from geoat_edge.core.faults import FaultRegister
from geoat_edge.mqtt.connection import LARGEST_PACKET, Outgoing

TOO_LARGE = "Packet too large"
ADVICE = {TOO_LARGE: "; raise its size limit", "Not authorized": "; allow the topic in its ACL"}
RETRY_S = 20.0
# Keeps the retries of one topic to about 2 MB a day.
RETRY_BYTES_PER_S = 25
STRIKES = 3
FIRST_BAN_S, LONGEST_BAN_S = 30.0, 600.0


@dataclass
class Refusal:
    """The messages that one reason keeps off one topic. Only a sample is retried, to spare a metered link."""

    reason: str
    sample: Outgoing
    sample_key: int | None
    keys: set[int] = field(default_factory=set)
    retry_at: float = 0
    held_until: float = 0
    holds: Backoff = field(default_factory=lambda: Backoff(FIRST_BAN_S, LONGEST_BAN_S))

    def hold_topic(self) -> None:
        """Some brokers hang up after each refusal. The other topics must get their turn."""
        self.held_until = time.monotonic() + self.holds.next_s()


class Refusals:
    def __init__(self, faults: FaultRegister) -> None:
        self._faults = faults
        self._by_cause: dict[tuple[str, str], Refusal] = {}

    @property
    def count(self) -> int:
        return sum(len(refusal.keys) for refusal in list(self._by_cause.values()))

    def add(self, key: int | None, message: Outgoing, reason: str) -> Refusal:
        for other in self._by_cause.values():  # a sample may come back with another reason
            other.keys -= {key}
        if not (refusal := self._by_cause.get((message.topic, reason))):
            refusal = self._by_cause[message.topic, reason] = Refusal(reason, message, key)
            self._report()
        if key is None or message.packet_size <= refusal.sample.packet_size:
            refusal.sample, refusal.sample_key = message, key
        if key is not None:
            refusal.keys.add(key)
        cost_s = 0 if reason == TOO_LARGE else refusal.sample.packet_size / RETRY_BYTES_PER_S
        refusal.retry_at = time.monotonic() + max(RETRY_S, cost_s)
        return refusal

    def lift(self, key: int | None, topic: str) -> set[int]:
        """Forget the refusals of which this message is the sample. Returns the other keys that they held."""
        keys: set[int] = set()
        for cause, refusal in list(self._by_cause.items()):
            if (refusal.sample_key, cause[0]) == (key, topic):
                keys |= self._by_cause.pop(cause).keys - {key}
                self._report()
        return keys

    def held_for(self, topic: str) -> str | None:
        held = (
            r for r in self._by_cause.values() if r.sample.topic == topic and time.monotonic() < r.held_until
        )
        return next((refusal.reason for refusal in held), None)

    def retry_soon(self) -> None:
        for refusal in self._by_cause.values():
            refusal.retry_at = 0

    def next_due(self) -> Refusal | None:
        for refusal in self._by_cause.values():
            if refusal.retry_at <= time.monotonic() and not self.held_for(refusal.sample.topic):
                refusal.retry_at = time.monotonic() + RETRY_S
                return refusal
        return None

    def _report(self) -> None:
        causes = "; ".join(f"on {topic} ({why}){ADVICE.get(why, '')}" for topic, why in self._by_cause)
        self._faults.set("broker.refused", f"the broker refuses messages {causes}" if causes else None)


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
        self._bans = Backoff(FIRST_BAN_S, LONGEST_BAN_S)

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
            self._bans.reset()

    def hung_up_on(self, size: int) -> None:
        self._suspect, self._strikes = min(size, self._suspect), self._strikes + 1
        if self._strikes >= STRIKES:
            self._banned_until = time.monotonic() + self._bans.next_s()

"""What goes to the broker next, what is in flight, and what is tried again. All retry state is here."""

import threading
import time
from typing import NamedTuple

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.mqtt.connection import Connection, Outgoing, Traffic
from geoat_edge.mqtt.outbox import Outbox
from geoat_edge.mqtt.refusals import TOO_LARGE, Refusal, Refusals, SizeLimit
from geoat_edge.mqtt.store import Entry

# Keepalive alone would take a minute to notice a dead link.
ANSWER_TIMEOUT_S = 15.0


class Attempt(NamedTuple):
    key: int | None
    """The message's key in the outbox; None for current state."""
    message: Outgoing
    is_sample: bool = False
    """Whether it asks if a refusal still holds."""


class Sender:
    """For the client's thread, but for `post` and `repeat_retained`."""

    def __init__(self, outbox: Outbox | None, faults: FaultRegister) -> None:
        self._outbox = outbox
        self._retained: dict[str, Outgoing] = {}
        self._posted: dict[str, Outgoing] = {}
        self._post_lock = threading.Lock()
        self.refusals, self._size_limit = Refusals(faults), SizeLimit()
        self.in_flight: dict[int, Attempt] = {}
        self._next: Attempt | None = None
        self._answered_topics: set[str] = set()
        self._just_refused: Refusal | None = None
        self._quiet_since = 0.0

    def post(self, message: Outgoing) -> None:
        with self._post_lock:
            self._posted[message.topic] = message
            if message.retain:
                self._retained[message.topic] = message

    def repeat_retained(self) -> None:
        with self._post_lock:
            self._posted = self._retained | self._posted

    def begin(self, connection: Connection) -> None:
        self._size_limit.connected(connection.largest_packet)
        self.refusals.retry_soon()
        with self._post_lock:
            self._posted = dict(self._retained)

    def end(self) -> None:
        self._give_back(*self.in_flight.values(), *filter(None, [self._next]))
        self.in_flight, self._next, self._just_refused, self._answered_topics = {}, None, None, set()

    def explain_hang_up(self) -> bool:
        """True if a message may be why the broker closed the connection. It then waits for a while."""
        if self._just_refused:
            self._just_refused.hold_topic()
        elif (trial := self._trial_in_flight()) and self._size_limit.is_untried(trial.packet_size):
            self._size_limit.hung_up_on(trial.packet_size)
        else:
            return False
        return True

    def send(self, connection: Connection) -> None:
        while len(self.in_flight) < connection.most_in_flight and not self._trial_in_flight():
            if not (attempt := self._next or self._choose()):
                return
            self._next, (key, message, _) = None, attempt
            fits = self._size_limit.allows(message.packet_size)
            if reason := self.refusals.held_for(message.topic) if fits else TOO_LARGE:
                self.refusals.add(key, message, reason)
            elif self.in_flight and self._is_trial(message):
                self._next = attempt
                return
            else:
                self.publish(connection, attempt)

    def publish(self, connection: Connection, attempt: Attempt) -> None:
        if not self.in_flight:
            self._quiet_since = time.monotonic()
        self._next = attempt  # for `end`, should paho fail
        try:
            self.in_flight[connection.publish(attempt.message)] = attempt
        except (ValueError, TypeError):
            self.refusals.add(attempt.key, attempt.message, "damaged in the outbox")
        self._next = None

    def hear(self, traffic: Traffic, connection: Connection) -> None:
        for packet, verdict in traffic.answers:
            if attempt := self.in_flight.pop(packet, None):
                self._quiet_since, self._just_refused = time.monotonic(), None
                self._size_limit.answered(attempt.message.packet_size)
                self._answered_topics.add(attempt.message.topic)
                if verdict.is_failure:
                    refusal = self.refusals.add(attempt.key, attempt.message, str(verdict))
                    self._just_refused = None if refusal.reason == TOO_LARGE else refusal
                else:
                    self._accept(attempt)
        if self.in_flight and time.monotonic() - self._quiet_since > ANSWER_TIMEOUT_S:
            raise ServiceError(f"{connection.broker} stopped answering")

    def _is_trial(self, message: Outgoing) -> bool:
        """A new topic or size travels alone, so that a hang-up can be traced to it."""
        return message.topic not in self._answered_topics or self._size_limit.is_untried(message.packet_size)

    def _trial_in_flight(self) -> Outgoing | None:
        if len(self.in_flight) != 1:
            return None
        message = next(iter(self.in_flight.values())).message
        return message if self._is_trial(message) else None

    def _choose(self) -> Attempt | None:
        while refusal := self.refusals.next_due():
            key, topic = refusal.sample_key, refusal.sample.topic
            if key is None and (latest := self._retained.get(topic)):
                return Attempt(None, latest, is_sample=True)
            if key is not None and self._outbox:
                refusal.keys = self._outbox.still_held(refusal.keys)
                if key in refusal.keys:
                    return Attempt(key, refusal.sample, is_sample=True)
                self._outbox.release(self.refusals.lift(key, topic))
        with self._post_lock:
            if self._posted:
                return Attempt(None, self._posted.pop(next(iter(self._posted))))
        entry = self._outbox.take() if self._outbox else None
        return Attempt(*entry) if entry else None

    def _accept(self, attempt: Attempt) -> None:
        others = self.refusals.lift(attempt.key, attempt.message.topic)
        if self._outbox and attempt.key is not None:
            self._outbox.acknowledge(attempt.key)
            if others:
                self._outbox.release(others)

    def _give_back(self, *attempts: Attempt) -> None:
        if self._outbox:
            self._outbox.give_back(Entry(k, m) for k, m, sample in attempts if k is not None and not sample)

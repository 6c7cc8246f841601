"""What goes to the broker next, what is in flight, and what is tried again. All retry state is here."""

import math
import threading
import time
from collections import Counter
from typing import NamedTuple

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.mqtt.connection import Connection, Outgoing, Traffic
from geoat_edge.mqtt.outbox import Outbox
from geoat_edge.mqtt.pace import CAUTIOUS_GROWTH, SLOW_DOWN, Pace
from geoat_edge.mqtt.priority import Priority, priority_of
from geoat_edge.mqtt.refusals import TOO_LARGE, Refusal, Refusals, SizeLimit
from geoat_edge.mqtt.store import Entry

# Keepalive alone would take a minute to notice a dead link.
ANSWER_TIMEOUT_S = 15.0
SLOWEST_BYTES_PER_S = 4000
# A message that is told to slow down this often has met a quota that pacing does not cure.
MOST_SLOW_DOWNS = 5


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
        self._pace, self._held_by_pace = Pace(), False
        self._slow_downs: Counter[int | str] = Counter()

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

    def wait_s(self) -> float:
        """Until the pace lets the next message go, if that is what holds it back."""
        return (self._held_by_pace and max(self._pace.wait_s(), 0.001)) or math.inf

    def end(self) -> None:
        self._pace.connection_lost(bool(self.in_flight) and not self._just_refused)
        self._give_back(*self.in_flight.values(), *filter(None, [self._next]))
        self.in_flight, self._next, self._just_refused, self._answered_topics = {}, None, None, set()

    def explain_hang_up(self, reason: str) -> bool:
        """True if a message may be why the broker closed the connection. It then waits for a while."""
        if reason in SLOW_DOWN:
            self._pace.slow_down(CAUTIOUS_GROWTH)
        elif self._just_refused:
            self._just_refused.hold_topic()
        elif (trial := self._trial_in_flight()) and self._size_limit.is_untried(trial.packet_size):
            self._size_limit.hung_up_on(trial.packet_size)
        else:
            return False
        return True

    def send(self, connection: Connection) -> None:
        self._held_by_pace = False
        while len(self.in_flight) < connection.most_in_flight and not self._trial_in_flight():
            if self._pace.wait_s():
                self._held_by_pace = True
                return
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
        self._pace.sent()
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
                if not verdict.is_failure:
                    self._accept(attempt)
                elif (reason := str(verdict)) in SLOW_DOWN:
                    self._slow_down(attempt, reason)
                else:
                    refusal = self.refusals.add(attempt.key, attempt.message, reason)
                    self._just_refused = None if reason == TOO_LARGE else refusal
        if oldest := next(iter(self.in_flight.values()), None):
            patience_s = ANSWER_TIMEOUT_S + oldest.message.packet_size / SLOWEST_BYTES_PER_S
            if time.monotonic() - self._quiet_since > patience_s:
                raise ServiceError(f"{connection.broker} stopped answering")

    def _slow_down(self, attempt: Attempt, reason: str) -> None:
        key, message, is_sample = attempt
        self._slow_downs[which := message.topic if key is None else key] += 1
        if is_sample or self._slow_downs[which] >= MOST_SLOW_DOWNS:
            del self._slow_downs[which]
            self.refusals.add(key, message, reason).hold_topic()
            return
        self._pace.slow_down()
        if key is None:
            with self._post_lock:
                self._posted = {message.topic: message} | self._posted
        else:
            self._give_back(attempt)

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
        # A rule's present state must not come before the alerts that led to it.
        return self._take_posted(rules=False) or self._take_queued() or self._take_posted(rules=True)

    def _take_posted(self, rules: bool) -> Attempt | None:
        with self._post_lock:
            topic = next((t for t in self._posted if rules or priority_of(t) != Priority.ALERT), None)
            return None if topic is None else Attempt(None, self._posted.pop(topic))

    def _take_queued(self) -> Attempt | None:
        # Bulk goes one at a time, so that a live record never waits behind more than one.
        entry = self._outbox.take(bulk=not self.in_flight) if self._outbox else None
        return Attempt(*entry) if entry else None

    def _accept(self, attempt: Attempt) -> None:
        self._pace.accepted()
        self._slow_downs.pop(attempt.message.topic if attempt.key is None else attempt.key, None)
        if not attempt.message.payload:  # it has cleared a retained message, which need not be done again
            with self._post_lock:
                if self._retained.get(attempt.message.topic) is attempt.message:
                    del self._retained[attempt.message.topic]
        others = self.refusals.lift(attempt.key, attempt.message.topic)
        if self._outbox and attempt.key is not None:
            self._outbox.acknowledge(attempt.key)
            if others:
                self._outbox.release(others)

    def _give_back(self, *attempts: Attempt) -> None:
        if self._outbox:
            self._outbox.give_back(Entry(k, m) for k, m, sample in attempts if k is not None and not sample)

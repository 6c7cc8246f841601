"""The thread that carries the outbox, and the node's current state, to the broker."""

import contextlib
import logging
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping

from geoat_edge.core.errors import ServiceError
from geoat_edge.mqtt.connection import (
    STEADY_AFTER_S,
    Closed,
    Connection,
    Incoming,
    Outgoing,
    keep_connected,
)
from geoat_edge.mqtt.outbox import Outbox
from geoat_edge.mqtt.refusals import TOO_LARGE, Parcel, Refusals, SizeLimit
from geoat_edge.mqtt.settings import PublishSettings

log = logging.getLogger(__name__)

# Keepalive alone would take a minute to notice a dead link.
ANSWER_TIMEOUT_S = 15.0
IDLE_WAKE_S = 2.0
FLUSH_S, FAREWELL_S = 0.4, 1.0


class Doorbell:
    """Wakes the link from any thread."""

    def __init__(self) -> None:
        self.socket, self._button = socket.socketpair()
        self.socket.setblocking(False)
        self._button.setblocking(False)

    def ring(self) -> None:
        with contextlib.suppress(OSError):
            self._button.send(b"!")

    def silence(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self.socket.recv(4096)

    def close(self) -> None:
        self._button.close()
        self.socket.close()


class Link:
    def __init__(self, settings: PublishSettings, outbox: Outbox, doorbell: Doorbell, live: bool) -> None:
        self._settings, self._outbox, self._doorbell = settings, outbox, doorbell
        # A steady id lets a new connection replace a dead one, whose will would otherwise fire later.
        self._client_id = f"geoat-{settings.node}" + ("" if live else f"-replay-{secrets.token_hex(4)}")
        self._will = Outgoing(settings.topic("status"), b"offline", retain=True) if live else None
        self._retained = {self._will.topic: self._will._replace(payload=b"online")} if self._will else {}
        self._posted: dict[str, Outgoing] = {}
        self._post_lock = threading.Lock()
        self._handlers: Mapping[str, Callable[[Incoming], None]] = {}
        self._refusals, self._size_limit = Refusals(), SizeLimit()
        self._in_flight: dict[int, Parcel] = {}
        self._next: Parcel | None = None
        self._answered_topics: set[str] = set()
        self._just_refused: tuple[str, str] | None = None
        self._quiet_since = 0.0
        self._evictions: deque[float] = deque(maxlen=3)
        self._fault: str | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)
        self.connected = False

    def start(self, handlers: Mapping[str, Callable[[Incoming], None]]) -> None:
        """`handlers` maps topics to subscribe to onto callbacks, which run on the link's thread."""
        self._handlers = handlers
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._doorbell.ring()
        self._thread.join(FAREWELL_S + 0.1 if self.connected else 0.1)

    def post(self, message: Outgoing) -> None:
        """Send current state past the outbox. Only a topic's latest counts; if retained, on each connect."""
        with self._post_lock:
            self._posted[message.topic] = message
            if message.retain:
                self._retained[message.topic] = message
        self._doorbell.ring()

    @property
    def faults(self) -> list[str]:
        faults = [fault for fault in (self._fault, self._eviction_fault()) if fault]
        return faults + self._refusals.faults

    def _eviction_fault(self) -> str | None:
        if len(self._evictions) < 3 or time.monotonic() - self._evictions[0] > 5 * STEADY_AFTER_S:
            return None
        return f"the broker keeps closing the connection; is another node named {self._settings.node}?"

    def _run(self) -> None:
        keep_connected(self._session, self._report, self._stop)
        self._doorbell.close()

    def _report(self, fault: str) -> None:
        if fault != self._fault:
            log.warning("%s", self._eviction_fault() or fault)
        self._fault = fault

    def _session(self) -> None:
        connection = Connection(self._settings, self._client_id, self._will)
        began, said_farewell = time.monotonic(), False
        try:
            if not self._stop.is_set():
                self._greet(connection)
                while not self._stop.is_set():
                    self._send_more(connection)
                    self._listen(connection, IDLE_WAKE_S)
                said_farewell = self._say_farewell(connection)
        except Closed:
            if self._just_refused:
                self._refusals.hung_up_after(*self._just_refused)
            elif (trial := self._trial_in_flight()) and self._size_limit.is_untried(trial.packet_size):
                self._size_limit.hung_up_on(trial.packet_size)
            elif self._will and time.monotonic() - began < STEADY_AFTER_S:
                self._evictions.append(time.monotonic())
            raise
        finally:
            self.connected, self._next, self._just_refused = False, None, None
            self._answered_topics.clear()
            self._in_flight.clear()
            self._outbox.rewind()
            connection.close(keep_will=not said_farewell)

    def _greet(self, connection: Connection) -> None:
        log.info("connected to %s", connection.broker)
        self._size_limit.connected(connection.largest_packet)
        self._refusals.retry_soon()
        for topic in self._handlers:
            connection.subscribe(topic)
        with self._post_lock:
            self._posted = dict(self._retained)
        self.connected, self._fault = True, None

    def _say_farewell(self, connection: Connection) -> bool:
        began = time.monotonic()
        self._send_more(connection)
        while self._in_flight and (left_s := began + FLUSH_S - time.monotonic()) > 0:
            self._listen(connection, left_s)
            self._send_more(connection)
        farewell = self._will
        while (farewell or self._in_flight) and (left_s := began + FAREWELL_S - time.monotonic()) > 0:
            if farewell and len(self._in_flight) < connection.most_in_flight:
                self._in_flight[connection.publish(farewell)], farewell = Parcel(None, farewell), None
                self._quiet_since = time.monotonic()
            self._listen(connection, left_s)
        return not (farewell or self._in_flight)

    def _send_more(self, connection: Connection) -> None:
        if self._trial_in_flight():
            return
        while len(self._in_flight) < connection.most_in_flight and (parcel := self._next or self._choose()):
            self._next, fits = None, self._size_limit.allows(parcel.message.packet_size)
            if reason := self._refusals.held_for(parcel.message.topic) if fits else TOO_LARGE:
                self._refuse(parcel, reason)
                continue
            alone = self._is_trial(parcel.message)
            if alone and self._in_flight:
                self._next = parcel
                return
            if not self._in_flight:
                self._quiet_since = time.monotonic()
            try:
                self._in_flight[connection.publish(parcel.message)] = parcel
            except (ValueError, TypeError):
                self._refuse(parcel, "damaged in the outbox")
                continue
            if alone:
                return

    def _is_trial(self, message: Outgoing) -> bool:
        """A new topic or size travels alone, so that a hang-up can be traced to it."""
        return message.topic not in self._answered_topics or self._size_limit.is_untried(message.packet_size)

    def _trial_in_flight(self) -> Outgoing | None:
        if len(self._in_flight) != 1:
            return None
        message = next(iter(self._in_flight.values())).message
        return message if self._is_trial(message) else None

    def _choose(self) -> Parcel | None:
        while sample := self._refusals.next_due():
            if sample.key is None:
                if latest := self._retained.get(sample.message.topic):
                    return Parcel(None, latest)
            elif self._outbox.is_refused(sample.key):
                return sample
            elif self._refusals.lift(sample):
                self._outbox.retry_refused()
        with self._post_lock:
            if self._posted:
                return Parcel(None, self._posted.pop(next(iter(self._posted))))
        entry = self._outbox.take()
        return Parcel(*entry) if entry else None

    def _listen(self, connection: Connection, timeout_s: float) -> None:
        traffic = connection.exchange(timeout_s, self._doorbell.socket)
        self._doorbell.silence()
        for packet, verdict in traffic.answers:
            self._quiet_since = time.monotonic()
            if parcel := self._in_flight.pop(packet, None):
                self._size_limit.answered(parcel.message.packet_size)
                self._answered_topics.add(parcel.message.topic)
                self._just_refused = None
                if verdict.is_failure:
                    self._refuse(parcel, reason := str(verdict))
                    if reason != TOO_LARGE:
                        self._just_refused = parcel.message.topic, reason
                else:
                    self._accept(parcel)
        for message in traffic.messages:
            if handler := self._handlers.get(message.topic):
                handler(message)
        if self._in_flight and time.monotonic() - self._quiet_since > ANSWER_TIMEOUT_S:
            raise ServiceError(f"{connection.broker} stopped answering")

    def _accept(self, parcel: Parcel) -> None:
        lifted = self._refusals.lift(parcel)
        if parcel.key is not None:
            self._outbox.acknowledge(parcel.key)
            if lifted:
                self._outbox.retry_refused()

    def _refuse(self, parcel: Parcel, reason: str) -> None:
        self._refusals.add(parcel, reason)
        if parcel.key is not None:
            self._outbox.refuse(parcel.key)

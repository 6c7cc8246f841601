"""A program's one connection to the broker, kept up by one thread, for its publishers and subscribers."""

import contextlib
import logging
import socket
import threading
import time
from collections import deque

from geoat_edge.core.backoff import Backoff
from geoat_edge.core.errors import GeoatError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.mqtt.client_ids import claim
from geoat_edge.mqtt.connection import Closed, Connection, Outgoing
from geoat_edge.mqtt.credentials import login, tls_context
from geoat_edge.mqtt.outbox import Outbox
from geoat_edge.mqtt.sender import Attempt, Sender
from geoat_edge.mqtt.settings import BrokerSettings
from geoat_edge.mqtt.subscriptions import Subscription, Subscriptions

log = logging.getLogger(__name__)

# A timeout plus the longest pause stays under 30 s, the time within which a node recovers.
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 20.0
STEADY_AFTER_S = 30.0
IDLE_WAKE_S = 2.0
FLUSH_S, FAREWELL_S = 0.4, 1.0


class Client:
    """A context manager for any thread. It reconnects for ever, and runs no caller's code on its thread.

    With `persistent` the broker keeps what this `client_id` has not acknowledged, also while it is away.
    `status_topic` says `online` or `offline`.
    """

    def __init__(
        self,
        settings: BrokerSettings,
        client_id: str,
        faults: FaultRegister,
        *,
        persistent: bool = False,
        status_topic: str | None = None,
        outbox: Outbox | None = None,
    ) -> None:
        # A wrong path is a mistake to name now, not an outage to sit out.
        login(settings)
        tls_context(settings)
        self._settings, self._id, self._faults, self._persistent = settings, client_id, faults, persistent
        self._will = Outgoing(status_topic, b"offline", retain=True) if status_topic else None
        self._sender, self._subscriptions = Sender(outbox, faults), Subscriptions(self.wake, faults)
        self._evictions: deque[float] = deque(maxlen=3)
        self._opened: Connection | None = None
        self._claim: socket.socket | None = None
        self._woken, self._waker = socket.socketpair()
        self._woken.setblocking(False)
        self._waker.setblocking(False)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep_connected, name="mqtt", daemon=True)
        self.connected = False
        if status_topic:
            self.post(Outgoing(status_topic, b"online", retain=True))

    def __enter__(self) -> "Client":
        self._claim = claim(self._settings, self._id)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self.wake()
        self._thread.join(FAREWELL_S + 0.1 if self.connected else 0.1)
        self._subscriptions.close()
        if self._claim:
            self._claim.close()

    def connect_now(self) -> None:
        """Before entering, for a caller to whom a first connection that fails is an error."""
        self._opened = self._connect()

    def subscribe(self, *topics: str, qos: int = 1) -> Subscription:
        """A persistent session subscribes before entering, since what waited for it comes at once."""
        return self._subscriptions.add(topics, qos)

    def post(self, message: Outgoing) -> None:
        """Send current state past the outbox. Only a topic's latest counts; if retained, on each connect."""
        self._sender.post(message)
        self.wake()

    def repeat_retained(self) -> None:
        self._sender.repeat_retained()
        self.wake()

    def wake(self) -> None:
        with contextlib.suppress(OSError):
            self._waker.send(b"!")

    @property
    def refused(self) -> int:
        return self._sender.refusals.count

    def _connect(self) -> Connection:
        return Connection(self._settings, self._id, self._will, self._persistent)

    def _keep_connected(self) -> None:
        pauses = Backoff(FIRST_PAUSE_S, LONGEST_PAUSE_S, jitter=0.5)
        while not self._stop.is_set():
            began = time.monotonic()
            try:
                connection, self._opened = self._opened or self._connect(), None
                self._serve(connection)
            except GeoatError as error:
                self._faults.set("broker.connection", str(error))
            except Exception as error:
                log.debug("the connection failed", exc_info=True)
                self._faults.set("broker.connection", f"the connection to the broker failed: {error!r}")
            if time.monotonic() - began > STEADY_AFTER_S:
                pauses.reset()
            self._report_evictions()
            self._stop.wait(pauses.next_s())
        self._woken.close()
        self._waker.close()

    def _serve(self, connection: Connection) -> None:
        began, said_farewell = time.monotonic(), False
        try:
            if not self._stop.is_set():
                log.info("connected to %s", connection.broker)
                self._claim = self._claim or claim(self._settings, self._id)
                self._sender.begin(connection)
                self._subscriptions.begin()
                self._faults.set("broker.connection", None)
                self.connected = True
                while not self._stop.is_set():
                    self._send(connection)
                    self._listen(connection, IDLE_WAKE_S)
                    self._report_evictions()
                said_farewell = self._say_farewell(connection)
        except Closed as closed:
            if not self._sender.explain_hang_up(closed.reason) and time.monotonic() - began < STEADY_AFTER_S:
                self._evictions.append(time.monotonic())
            raise
        finally:
            self.connected = False
            self._sender.end()
            connection.close(keep_will=not said_farewell)

    def _send(self, connection: Connection) -> None:
        self._subscriptions.send(connection)
        self._sender.send(connection)

    def _listen(self, connection: Connection, timeout_s: float) -> None:
        traffic = connection.exchange(min(timeout_s, self._sender.wait_s()), self._woken)
        with contextlib.suppress(BlockingIOError):
            self._woken.recv(4096)
        self._subscriptions.hear(traffic)
        self._sender.hear(traffic, connection)

    def _say_farewell(self, connection: Connection) -> bool:
        began = time.monotonic()
        self._send(connection)
        while self._sender.in_flight and (left_s := began + FLUSH_S - time.monotonic()) > 0:
            self._listen(connection, left_s)
            self._send(connection)
        farewell = self._will
        while (farewell or self._sender.in_flight) and (left_s := began + FAREWELL_S - time.monotonic()) > 0:
            if farewell and len(self._sender.in_flight) < connection.most_in_flight:
                self._sender.publish(connection, Attempt(None, farewell))
                farewell = None
            self._listen(connection, left_s)
        return not (farewell or self._sender.in_flight)

    def _report_evictions(self) -> None:
        often = len(self._evictions) == 3 and time.monotonic() - self._evictions[0] < 5 * STEADY_AFTER_S
        twin = f"node named {self._will.topic.split('/')[1]}" if self._will else f"client named {self._id}"
        fault = f"the broker keeps closing the connection; is another {twin}?"
        self._faults.set("broker.evicted", fault if often else None)

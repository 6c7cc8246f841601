"""One network connection to the broker.

paho only speaks the protocol here. Its thread, queue and reconnects go unused, because they resend what
the outbox also resends, hide why a connection failed, and end silently when a callback raises.
"""

import select
import socket
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import paho.mqtt.client as paho
from paho.mqtt import MQTTException
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from geoat_edge.core.errors import ServiceError
from geoat_edge.mqtt.credentials import chosen_broker, login, tls_context
from geoat_edge.mqtt.priority import Priority, priority_of
from geoat_edge.mqtt.settings import BrokerSettings

CONNECT_TIMEOUT_S = 8.0
KEEPALIVE_S = 30
MOST_IN_FLIGHT = 100
# Lets a subscriber acknowledge seconds of a large fleet at once.
MOST_UNACKNOWLEDGED = 10_000
NEVER_EXPIRES = 0xFFFF_FFFF
LARGEST_PACKET = 268_435_455

CREDENTIALS_ADVICE = "check --mqtt-user, the password, the client certificate and --mqtt-client-id"
ADVICE = {
    "Bad user name or password": CREDENTIALS_ADVICE,
    "Not authorized": CREDENTIALS_ADVICE,
    "Client identifier not valid": "give the id that its policy allows in --mqtt-client-id",
    "Unsupported protocol version": "for a broker without MQTT 5, give --mqtt-version 3.1.1",
}


class Closed(ServiceError):
    """The broker ended the connection, as opposed to falling silent."""

    def __init__(self, text: str, reason: str = "") -> None:
        super().__init__(text)
        self.reason = reason


class Unwelcome(ServiceError):
    """The broker was reached, but it refused this client or hung up on it."""


class Outgoing(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False

    @property
    def packet_size(self) -> int:
        """Of its PUBLISH packet under MQTT 5, with the longest length field and a topic alias."""
        return len(self.topic.encode()) + len(self.payload) + 13


@dataclass(slots=True)
class Receipt:
    """A QoS 1 message's packet id, and the subscriptions that have yet to acknowledge it."""

    packet: int
    holders: set[object] = field(default_factory=set)


class Incoming(NamedTuple):
    topic: str
    payload: bytes
    retained: bool
    receipt: Receipt | None = None


class Traffic(NamedTuple):
    answers: list[tuple[int, ReasonCode]]
    """The broker's verdict on each publish or subscription, by packet id."""
    messages: list[Incoming]


class _Alias(Properties):
    """Packed once. paho would do it for each message, at a quarter of the cost of sending it."""

    def __init__(self, number: int) -> None:
        super().__init__(PacketTypes.PUBLISH)
        self.TopicAlias = number
        vars(self)["pack"] = cache(super().pack)


class Connection:
    """Open from construction until `close`. For one thread."""

    def __init__(
        self, settings: BrokerSettings, client_id: str, will: Outgoing | None, persistent: bool
    ) -> None:
        self.broker = chosen_broker(settings)
        self._traffic = Traffic([], [])
        self.most_in_flight = 20
        self.largest_packet = LARGEST_PACKET
        self._most_aliases = 0
        self._aliases: dict[str, Properties] = {}
        self._aliases_offered: dict[int, str] = {}
        self._aliases_known: set[str] = set()
        self.retains = not settings.mqtt_no_retain
        try:
            self._start(settings, client_id, will, persistent)
        except Unwelcome:
            if str(self._verdict) != "Retain not supported":
                raise
            self.retains = False
            self._start(settings, client_id, will, persistent)

    def _start(
        self, settings: BrokerSettings, client_id: str, will: Outgoing | None, persistent: bool
    ) -> None:
        self._verdict: ReasonCode | None = None
        self._farewell = ""
        self._client = self._make_client(settings, client_id, will, persistent)
        try:
            self._open(persistent)
        except BaseException:
            self.close(keep_will=True)
            raise

    def publish(self, message: Outgoing) -> int:
        """Once the broker has accepted an alias for a topic of records, that saves each a few percent."""
        topic, retain = message.topic, message.retain and self.retains
        if topic in self._aliases_known:
            return self._client.publish("", message.payload, 1, retain, self._aliases[topic]).mid
        has_room = len(self._aliases) < self._most_aliases
        if has_room and topic not in self._aliases and priority_of(topic) == Priority.RECORD:
            self._aliases[topic] = _Alias(len(self._aliases) + 1)
        packet = self._client.publish(topic, message.payload, 1, retain, self._aliases.get(topic)).mid
        if topic in self._aliases:
            self._aliases_offered[packet] = topic
        return packet

    def subscribe(self, topics: Sequence[str], qos: int) -> int:
        return self._client.subscribe([(topic, qos) for topic in topics])[1] or 0

    def acknowledge(self, receipt: Receipt) -> None:
        self._client.ack(receipt.packet, 1)

    def exchange(self, timeout_s: float, wake: socket.socket | None = None) -> Traffic:
        """Wait until the broker speaks or `wake` is readable. Raises once the connection is gone."""
        if (link := self._client.socket()) is None:
            why = f" ({self._farewell})" if self._farewell else ""
            raise Closed(f"{self.broker} closed the connection{why}", self._farewell)
        poll = select.poll()
        poll.register(link, select.POLLIN | (select.POLLOUT if self._client.want_write() else 0))
        if wake:
            poll.register(wake, select.POLLIN)
        decrypted = hasattr(link, "pending") and link.pending()
        poll.poll(0 if decrypted else max(timeout_s, 0) * 1000)
        for count in range(500):  # paho reads one packet a call
            if self._client.loop_read() or len(self._traffic.messages) <= count:
                break
        self._client.loop_write()
        if self._client.socket():
            self._client.loop_misc()
            if not self._client.socket():
                raise ServiceError(f"{self.broker} stopped answering")
        traffic, self._traffic = self._traffic, Traffic([], [])
        return traffic

    def close(self, keep_will: bool = False) -> None:
        """With `keep_will` the socket just closes, so that the broker publishes the last will."""
        if not keep_will:
            self._client.disconnect()
        if link := self._client.socket():
            link.close()
        # The callbacks form a cycle, which would keep the TLS context until the next full collection.
        del self._client

    def _make_client(
        self, settings: BrokerSettings, client_id: str, will: Outgoing | None, persistent: bool
    ) -> paho.Client:
        client = paho.Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if settings.mqtt_version == "5" else not persistent,
            protocol=paho.MQTTv5 if settings.mqtt_version == "5" else paho.MQTTv311,
            transport="websockets" if self.broker.websockets else "tcp",
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.connect_timeout = CONNECT_TIMEOUT_S
        client.max_inflight_messages = 0
        client.username_pw_set(*login(settings))
        if context := tls_context(settings):
            client.tls_set_context(context)
        if self.broker.websockets:
            client.ws_set_options(self.broker.resource)
        if will:
            client.will_set(will.topic, will.payload, qos=1, retain=will.retain and self.retains)
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_publish = self._on_publish
        client.on_subscribe = lambda _c, _u, packet, codes, _p: self._traffic.answers.append(
            (packet, max(codes))
        )
        client.on_message = lambda _c, _u, m: self._traffic.messages.append(
            Incoming(m.topic, bytes(m.payload), m.retain, Receipt(m.mid) if m.qos else None)
        )
        return client

    def _open(self, persistent: bool) -> None:
        session: dict[str, Any] = {}
        if persistent and self._client.protocol == paho.MQTTv5:
            wishes = Properties(PacketTypes.CONNECT)
            wishes.SessionExpiryInterval, wishes.ReceiveMaximum = NEVER_EXPIRES, MOST_UNACKNOWLEDGED
            session = {"clean_start": False, "properties": wishes}
        try:
            self._client.connect(self.broker.host, self.broker.port, KEEPALIVE_S, **session)
            deadline = time.monotonic() + CONNECT_TIMEOUT_S
            while self._verdict is None:
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                self.exchange(left)
        except (OSError, ValueError, MQTTException, Closed) as error:
            kind = Unwelcome if isinstance(error, Closed) else ServiceError
            raise kind(f"cannot connect to {self.broker}: {self._explain(error)}") from None
        if self._verdict.is_failure:
            advice = ADVICE.get(str(self._verdict), "see the broker's log")
            raise Unwelcome(f"{self.broker} refused the connection ({self._verdict}); {advice}")

    def _explain(self, error: Exception) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                f"its certificate is not trusted ({error.verify_message.rstrip('.')}); "
                "check --mqtt-ca, the host name and this machine's clock"
            )
        if isinstance(error, socket.gaierror):
            return f"the host name does not resolve ({error.strerror}); check it and the network"
        if isinstance(error, TimeoutError):
            return f"no answer within {CONNECT_TIMEOUT_S:g} s; check the network, the port and any firewall"
        if isinstance(error, ConnectionRefusedError):
            return "nothing listens there; check the port and that the broker runs"
        if isinstance(error, OSError) and not isinstance(error, ConnectionError | ssl.SSLError):
            return f"{error.strerror or error}; check the network"
        also = "whether it wants --mqtt-cert" if self.broker.tls else "whether it wants TLS"
        if self._client.protocol != paho.MQTTv5 and self.retains:
            also += " or --mqtt-no-retain"
        if self.broker.scheme == "mqtts" and self.broker.port == 443:
            also += " or --mqtt-alpn"
        return f"it broke off the handshake; check that the port speaks {self.broker.scheme}://, and {also}"

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, verdict: ReasonCode, limits: Any) -> None:
        self._verdict = verdict
        if self._client.protocol == paho.MQTTv5:
            self.most_in_flight = min(getattr(limits, "ReceiveMaximum", MOST_IN_FLIGHT), MOST_IN_FLIGHT)
            self.largest_packet = getattr(limits, "MaximumPacketSize", LARGEST_PACKET)
            self._most_aliases = getattr(limits, "TopicAliasMaximum", 0)
            self.retains = self.retains and bool(getattr(limits, "RetainAvailable", True))

    def _on_publish(self, _client: Any, _data: Any, packet: int, verdict: ReasonCode, _more: Any) -> None:
        self._traffic.answers.append((packet, verdict))
        if (topic := self._aliases_offered.pop(packet, None)) and not verdict.is_failure:
            self._aliases_known.add(topic)

    def _on_disconnect(self, _client: Any, _data: Any, flags: Any, reason: ReasonCode, _more: Any) -> None:
        if flags.is_disconnect_packet_from_server and reason.is_failure:
            self._farewell = str(reason)

"""While the hub serves: signs each node's order, sends it until the node has it, and answers for files."""

import contextlib
import functools
import time
from collections.abc import Sequence
from itertools import pairwise

from pydantic import ValidationError

from geoat_edge.core.backoff import Backoff
from geoat_edge.fleet.orders import (
    ORDERS,
    PIECES,
    REQUESTS,
    Order,
    Piece,
    Request,
    SignedOrder,
    Succession,
    Wanted,
)
from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.subscriptions import Subscription
from geoat_hub.fleet.files import folder_of
from geoat_hub.fleet.keyring import Keyring, PrivateKey
from geoat_hub.fleet.wishes import Entry, standing, wanted_of
from geoat_hub.hub import Hub

RESEND_S = 10, 600  # for a broker that retains nothing, or has lost what it retained
ISSUED = "fleet log issued"
_FOLLOWERS = """SELECT node, offline, json_extract(health, '$.orders.key') AS trusts,
    json_extract(health, '$.orders.received') AS received, serial, wanted, key
    FROM nodes LEFT JOIN fleet_orders USING (node) WHERE trusts NOTNULL"""


def sign_order(order: Order, keys: Sequence[PrivateKey]) -> bytes:
    """With the last key, and with each step that leads to it."""
    text = order.model_dump_json(exclude_none=True)
    steps = [
        Succession(key=later.public, signature=earlier.sign("key", later.public.raw).hex())
        for earlier, later in pairwise(keys)
    ]
    signature = keys[-1].sign("order", text.encode()).hex()
    return SignedOrder(successions=steps, order=text, signature=signature).model_dump_json().encode()


def sign_piece(piece: Piece, key: PrivateKey) -> bytes:
    return key.sign("piece", content := piece.content()) + content


class Dispatcher:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._version: int | None = None
        self._entries: list[Entry] = []
        self._wanted: dict[str, str] = {}
        self._sent: dict[str, tuple[int, float, Backoff]] = {}

    def issue(self, keys: Sequence[PrivateKey]) -> None:
        database, ids = self._hub.database, [key.public.id for key in keys]
        if (version := database.value("SELECT coalesce(max(number), 0) FROM fleet_log")) != self._version:
            self._entries, self._wanted, self._version = standing(self._hub), {}, version
        # From the clock, so that a hub that is restored from a backup does not count again from there.
        serial = max(int(time.time()), (database.value("SELECT max(serial) FROM fleet_orders") or 0) + 1)
        new = []
        for row in database.rows(_FOLLOWERS):
            node, received = row["node"], row["received"] or 0
            # A hub that has lost its database must not tell its fleet to drop everything.
            if row["trusts"] not in ids or (received and not (version or row["serial"])):
                continue
            if node not in self._wanted:
                self._wanted[node] = wanted_of(node, self._entries).model_dump_json(exclude_none=True)
            if (row["wanted"], row["key"]) != (self._wanted[node], ids[-1]) or row[
                "serial"
            ] < received < serial:
                new.append((node, serial, self._wanted[node], ids[-1]))
            elif received == row["serial"]:
                self._sent.pop(node, None)
            else:
                self._send(node, row["serial"], keys, row["offline"])
        if new:
            with database.writing() as sql:
                sql.executemany("REPLACE INTO fleet_orders VALUES (?, ?, ?, ?)", new)
        for node, *_ in new:
            self._send(node, serial, keys, offline=False)
        self._hub.remember(ISSUED, version)

    def _send(self, node: str, serial: int, keys: Sequence[PrivateKey], offline: bool) -> None:
        sent, due, pauses = self._sent.get(node, (0, 0, Backoff(*RESEND_S)))
        if sent != serial or offline:
            pauses.reset()
        if sent != serial or (time.monotonic() >= due and not offline):
            order = Order(node=node, serial=serial, **dict(Wanted.model_validate_json(self._wanted[node])))
            assert self._hub.broker
            self._hub.broker.post(Outgoing(f"geoat/{node}/{ORDERS}", sign_order(order, keys), retain=True))
            self._sent[node] = serial, time.monotonic() + pauses.next_s(), pauses


def answer_requests(hub: Hub) -> None:
    """Apart from the collector, so that records never wait for it. A node gets only what its order names."""
    if not (hub.broker and Keyring(hub.folder).all()):
        hub.stopping.wait(1)
        return
    if not (messages := _requests(hub).receive(0.5)):
        return
    key, folder = Keyring(hub.folder).all()[-1], folder_of(hub, "files")
    for node, payload in {message.topic.split("/")[1]: message.payload for message in messages}.items():
        with contextlib.suppress(ValidationError):
            request = Request.model_validate_json(payload[:1000])
            wanted = hub.database.value("SELECT wanted FROM fleet_orders WHERE node = ?", (node,))
            if wanted and request.sha256 in _hashes(wanted):
                with (folder / request.sha256).open("rb") as file:
                    file.seek(request.offset)
                    piece = Piece(request.sha256, request.offset, file.read(request.size))
                hub.broker.post(Outgoing(f"geoat/{node}/{PIECES}", sign_piece(piece, key)))


@functools.cache
def _requests(hub: Hub) -> Subscription:
    assert hub.broker
    return hub.broker.subscribe(f"geoat/+/{REQUESTS}", qos=0)


@functools.lru_cache(64)
def _hashes(wanted: str) -> set[str]:
    return {file.sha256 for file in Wanted.model_validate_json(wanted).files()}

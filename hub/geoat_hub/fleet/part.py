"""Orders, as a part of the hub."""

import functools

from geoat_hub.fleet import api
from geoat_hub.fleet.dispatch import Dispatcher, answer_requests
from geoat_hub.fleet.files import remove_unused
from geoat_hub.fleet.keyring import Keyring
from geoat_hub.fleet.rollouts import Steward
from geoat_hub.hub import Hub
from geoat_hub.parts import Chore, Page, Part

TABLES = (
    """CREATE TABLE fleet_log (
        number INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, who TEXT NOT NULL,
        pattern TEXT NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL, content TEXT NOT NULL, state TEXT)""",
    """CREATE TABLE fleet_orders (
        node TEXT PRIMARY KEY, serial INTEGER NOT NULL, wanted TEXT NOT NULL, key TEXT NOT NULL)""",
    """CREATE TABLE fleet_rollouts (
        number INTEGER PRIMARY KEY, first INTEGER NOT NULL, watch_s REAL NOT NULL, stage INTEGER NOT NULL,
        stage_since REAL NOT NULL, progress TEXT NOT NULL)""",
    """CREATE TABLE fleet_members (
        rollout INTEGER NOT NULL, node TEXT NOT NULL, stage INTEGER NOT NULL, seen TEXT NOT NULL,
        PRIMARY KEY (rollout, node))""",
)


@functools.cache
def _workers(hub: Hub) -> tuple[Dispatcher, Steward]:
    return Dispatcher(hub), Steward(hub)


def send_orders(hub: Hub) -> None:
    if hub.broker and (keys := Keyring(hub.folder).all()):
        dispatcher, steward = _workers(hub)
        dispatcher.issue(keys)
        steward.step()


def _erase(hub: Hub, node: str) -> None:
    for table in ("fleet_orders", "fleet_members"):
        hub.database.write(f"DELETE FROM {table} WHERE node = ?", (node,))


PART = Part(
    "fleet",
    tables=TABLES,
    endpoints=api.ENDPOINTS,
    pages=[Page("/orders", "orders.html", "Orders", "admin")],
    chores=[
        Chore("sending orders", send_orders, 0.5),
        Chore("sending files", answer_requests, 0),
        Chore("removing unused files", remove_unused, 3600),
    ],
    erase=_erase,
)

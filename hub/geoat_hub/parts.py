"""What the hub is made of. A part adds commands, tables, routes, pages, subscriptions and background work."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from geoat_edge.mqtt.connection import Incoming
    from geoat_hub.access.users import Right
    from geoat_hub.hub import Hub
    from geoat_hub.web.calls import Endpoint

# Each package has `PART` in its module `part`, and may have `app`, a Typer, in its module `commands`.
PACKAGES = (
    "geoat_hub",
    "geoat_hub.notifications",
    "geoat_hub.fleet",
    "geoat_hub.review",
)


class Page(NamedTuple):
    """`template` is a file in web/templates. A page with a `title` is in the menu of those with the right."""

    path: str
    template: str
    title: str | None = None
    right: Right = "view"


class Chore(NamedTuple):
    """Runs on a thread of its own while the hub serves: at the start, and `every_s` after it has ended.

    What it raises shows as a fault of the hub until a run succeeds. Long work watches `hub.stopping`.
    """

    name: str
    work: Callable[[Hub], Any]
    every_s: float


@dataclass(frozen=True)
class Part:
    name: str
    tables: Sequence[str] = ()
    """SQLite statements, each run once, in order. Released ones never change; add to the end."""
    endpoints: Sequence[Endpoint] = ()
    pages: Sequence[Page] = ()
    subscriptions: Mapping[str, Callable[[Hub, str, Incoming], None]] = field(default_factory=dict)
    """For a topic filter under geoat/+/, what takes the node's name and the message.

    It runs in the collector's transaction, so its rows are on disk before the acknowledgement. It may see a
    message twice. If it raises anything but a disk's error, its rows are undone and the message is set aside.
    """
    chores: Sequence[Chore] = ()
    erase: Callable[[Hub, str], None] | None = None
    """Deletes all that the part holds of a node."""


def parts() -> list[Part]:
    return [importlib.import_module(f"{package}.part").PART for package in PACKAGES]

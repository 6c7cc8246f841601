"""Takes a hub's orders on a thread of its own, and carries out the newest."""

import contextlib
import hashlib
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from typing_extensions import Self

from geoat_edge.core.errors import GeoatError, InputError, ServiceError, UsageError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.files import sync, write_atomically
from geoat_edge.core.messages import Orders
from geoat_edge.fleet.downloads import Downloads
from geoat_edge.fleet.keys import read_key
from geoat_edge.fleet.models import ModelChanger
from geoat_edge.fleet.orders import (
    MOST_CLASSES_IN_HEALTH,
    ORDERS,
    OTHERS_APPLY,
    PIECES,
    REQUESTS,
    Order,
    OrderedMap,
    OrderedSettings,
    read_order,
    verify_order,
    verify_piece,
)
from geoat_edge.fleet.state import StateFile
from geoat_edge.maps.background import BackgroundSurroundings
from geoat_edge.maps.pack import SUFFIX, Pack
from geoat_edge.model.bundle import Bundle, file_sha256
from geoat_edge.mqtt.client import Client
from geoat_edge.privacy import shown_labels
from geoat_edge.settings import RunSettings

log = logging.getLogger(__name__)

Change = Callable[[Mapping[str, Any], Collection[str]], None]
POLL_S = 0.5
STOP_S = 0.6
RETRY_S = 600  # after a full disk, or anything else that may pass
IGNORED_FOR_S = 600
LONGEST_REASON = 1000


class Follower:
    """A context manager. A bad key file raises UsageError, unless the daemon is `unattended`."""

    def __init__(
        self,
        settings: RunSettings,
        faults: FaultRegister,
        client: Client,
        surroundings: BackgroundSurroundings,
        unattended: bool = False,
    ) -> None:
        assert settings.fleet_key
        self._settings, self._faults, self._client = settings, faults, client
        self._surroundings, self._state = surroundings, StateFile(settings)
        self._downloads = Downloads(self._state.folder / "downloads", client, settings.topic(REQUESTS))
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._listen, name="orders", daemon=True)
        self._job: Iterator[None] | None = None
        self._refusals: dict[str, str] = {}
        self._retry_at = self._ignored_until = float("inf")
        self._has_key = False
        try:
            self._state.load()
        except InputError as error:
            faults.set("orders.state", f"{error}; ordered settings are off until the hub sends them again")
        try:
            self._state.trust(read_key(settings.fleet_key))
            self._has_key = True
        except UsageError as error:
            if not unattended:
                raise
            faults.set("orders.key", f"no new orders are taken: {error}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join(STOP_S)  # an install may be cut off at any point

    def start(self, change: Change, running: Callable[[], Bundle]) -> None:
        """Before the first window, which must already be under the settings that were in force."""
        self._change, self._running = change, running
        self._models = ModelChanger(self._settings, self._state, self._downloads, running)
        state = self._state.now
        self._surroundings.use_map(self._map_path(state.map) if state.map else None)
        self._restore(self._lacking_classes())
        if self._has_key:
            if state.order and (state.in_force != state.received or self._refusals):
                self._job = self._carry_out(state.order)
            elif state.order and state.map:  # a card may have spoilt it, and then it is fetched again
                self._job = self._follow_map(state.map)
            self._inbox = self._client.subscribe(*map(self._settings.topic, (ORDERS, PIECES)), qos=0)
            self._thread.start()

    def status(self) -> Orders | None:
        state, refusals = self._state.now, dict(self._refusals)
        if not self._has_key:
            return None
        classes = self._known_classes()
        return Orders(
            key=state.keys[-1].id,
            received=state.received,
            in_force=state.in_force,
            refused="; ".join(refusals.values()) or None,
            map=state.map.name if state.map else None,
            pinned=bool(self._settings.model) or None,
            classes=classes if len(classes) <= MOST_CLASSES_IN_HEALTH else None,
        )

    def _listen(self) -> None:
        # A model that brought the node down is not tried again before the order to go back can have come.
        while not (self._stop.is_set() or self._inbox.subscribed.wait(POLL_S)):
            pass
        while not (self._stop.is_set() or self._inbox.closed):
            for message in self._inbox.receive(POLL_S):
                if message.topic.endswith(PIECES):
                    if piece := verify_piece(message.payload, self._state.now.keys[-1]):
                        self._downloads.take(piece)
                elif message.payload:
                    self._hear(message.payload)
            if time.monotonic() > self._ignored_until:
                self._faults.set("orders.ignored", None)
            if not self._job and time.monotonic() > self._retry_at and self._state.now.order:
                self._job = self._carry_out(self._state.now.order)
            if self._job and next(self._job, "ended"):
                self._job = None

    def _hear(self, payload: bytes) -> None:
        state = self._state.now
        try:
            successors, address, text = verify_order(payload, state.keys[-1])
            if address.node != self._settings.node:
                raise InputError("it is for another node")
            # Whoever stole the old key may have used up its serials.
            if not successors and address.serial <= (state.received or 0):
                if address.serial == state.received:  # as on each connection
                    return
                raise InputError("it is older than one that this node has")
            self._state.save(keys=[*state.keys, *successors], received=address.serial, order=text)
        except (InputError, OSError) as error:
            self._faults.set("orders.ignored", f"an order was ignored: {error}")
            self._ignored_until = time.monotonic() + IGNORED_FOR_S
            return
        for code in ("orders.ignored", "orders.state"):
            self._faults.set(code, None)
        self._forget_refusals()
        self._job = self._carry_out(text)

    def _carry_out(self, text: str) -> Iterator[None]:
        """Yields whenever it waits. Model and map each apply whole or not at all."""
        self._forget_refusals()
        with self._refusing("order"):
            order = read_order(text)
            self._downloads.keep_only({file.sha256 for file in order.files()})
            with self._refusing("settings"):
                try:
                    self._take_settings(order)
                except Exception as error:
                    self._keep_stricter_privacy(order.settings)
                    if isinstance(error, UsageError) and (left_out := self._take_what_fits(order.settings)):
                        raise UsageError(f"{error!s:.600}; without {left_out:.300}, {OTHERS_APPLY}") from None
                    raise
            if refused := "settings" in self._refusals:
                self._restore(self._state.now.classes)
            # A new model must not run without the classes that were withheld for it. Going back always may.
            if not refused or self._models.is_a_return(order.model):
                with self._refusing("model"):
                    yield from self._models.follow(order.model)
            self._restore(self._lacking_classes())
            yield from self._follow_map(order.map)
            if not self._refusals:
                self._downloads.keep_only(())
                self._state.save(in_force=order.serial)
                log.info("order %d is in force", order.serial)

    def _take_settings(self, order: Order) -> None:
        state, coming = self._state.now, order.model.labels if order.model else []
        self._state.save(classes=(known := self._known_classes()))
        self._apply(order.settings, classes := list(dict.fromkeys([*known, *coming])))
        self._state.save(settings=order.settings, classes=classes)
        # The daemon may be about to read the one before.
        kept = {self._rules_path(settings.rules or "") for settings in (state.settings, order.settings)}
        for path in set(self._state.folder.glob("rules-*.toml")) - kept:
            path.unlink()

    def _keep_stricter_privacy(self, refused: OrderedSettings) -> None:
        """A mistake elsewhere in an order must not publish what the order withholds."""
        kept, named = self._state.now.settings, refused.withhold or []
        misspelt, withheld = shown_labels(named, self._state.now.classes), kept.withhold or []
        stricter = {
            "withhold": [*withheld, *shown_labels(named, [*misspelt, *withheld])] or None,
            "coarsen": max(kept.coarsen or 0, refused.coarsen or 0) or None,
        }
        self._state.save(settings=kept.model_copy(update=stricter))

    def _take_what_fits(self, refused: OrderedSettings) -> str | None:
        """Gives what it left out. An order is the whole state, so each later one repeats a mistake."""
        kept, classes = self._state.now.settings, self._state.now.classes
        left_out = shown_labels([*(refused.withhold or []), *(refused.threshold or {})], classes)
        threshold = {name: score for name, score in (refused.threshold or {}).items() if name not in left_out}
        fitting = {"threshold": threshold or None, "withhold": kept.withhold, "coarsen": kept.coarsen}
        for rules, note in ((refused.rules, []), (kept.rules, ["the rules"])):
            with contextlib.suppress(UsageError):
                self._apply(settings := refused.model_copy(update=fitting | {"rules": rules}), classes)
                self._state.save(settings=settings)
                return ", ".join([*map(repr, left_out), *note])
        return None

    def _restore(self, optional: list[str]) -> None:
        """The node's own config may have changed under them. Whatever else is lost, privacy is not."""
        saved = self._state.now.settings
        with self._refusing("settings"):
            try:
                self._apply(saved, optional)
            except (UsageError, OSError):
                self._change(saved.model_dump(include={"withhold", "coarsen"}, exclude_none=True), optional)
                raise

    def _apply(self, settings: OrderedSettings, optional: list[str]) -> None:
        changes, rules = settings.model_dump(exclude_none=True), self._rules_path(settings.rules or "")
        if settings.rules is not None:
            if not rules.exists() or rules.read_bytes() != settings.rules.encode():
                write_atomically(self._state.path_of(rules.name), settings.rules.encode())
            changes["rules"] = rules
        try:
            self._change(changes, optional)
        except UsageError as error:
            raise UsageError(str(error).replace(str(rules), "rules")) from None

    def _follow_map(self, wanted: OrderedMap | None) -> Iterator[None]:
        with self._refusing("map"):
            yield from self._take_map(wanted)

    def _take_map(self, wanted: OrderedMap | None) -> Iterator[None]:
        before = self._state.now.map
        if wanted and not self._holds(wanted):
            path = yield from self._downloads.fetch(wanted)
            with contextlib.closing(Pack(path)) as pack:
                pack.check()
            sync(path.replace(self._map_path(wanted)).parent)
        if wanted != before:
            self._state.save(map=wanted)
            self._surroundings.use_map(self._map_path(wanted) if wanted else None)
            kept = [self._map_path(each) for each in (before, wanted) if each]  # one to go back to
            for path in set(self._state.folder.glob(f"*{SUFFIX}")) - set(kept):
                path.unlink()

    @contextlib.contextmanager
    def _refusing(self, part: str) -> Iterator[None]:
        """Whatever is wrong with an order, the node goes on tagging."""
        try:
            yield
        except Exception as error:
            if isinstance(error, ServiceError) or not isinstance(error, GeoatError):
                self._retry_at = time.monotonic() + RETRY_S
            self._refusals.setdefault(part, f"{part}: {error}"[:LONGEST_REASON])
            self._faults.set("orders.refused", f"an order is refused: {'; '.join(self._refusals.values())}")

    def _forget_refusals(self) -> None:
        self._refusals, self._retry_at = {}, float("inf")
        self._faults.set("orders.refused", None)

    def _known_classes(self) -> list[str]:
        return list(dict.fromkeys([*self._state.now.classes, *self._running().manifest.labels]))

    def _lacking_classes(self) -> list[str]:
        """Only these stay optional, so that a model installed by hand must still have the withheld ones."""
        return shown_labels(self._state.now.classes, self._running().manifest.labels)

    def _holds(self, ordered: OrderedMap) -> bool:
        path = self._map_path(ordered)
        return path.exists() and file_sha256(path) == ordered.sha256

    def _rules_path(self, text: str) -> Path:
        return self._state.folder / f"rules-{hashlib.sha256(text.encode()).hexdigest()[:16]}.toml"

    def _map_path(self, ordered: OrderedMap) -> Path:
        return self._state.folder / (ordered.sha256 + SUFFIX)

"""The OpenStreetMap tags around a position, from the map file or else from Overpass tiles."""

import functools
import logging
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field

from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import ContextState, Position
from geoat_edge.maps.fetching import BackgroundFetcher, WaitingFetcher
from geoat_edge.maps.grid import MAX_LATITUDE, Box, Cell, cells_under, distance_m, square
from geoat_edge.maps.map_file import MapFile
from geoat_edge.maps.osm_pairs import OSM_KEYS, SquareRule, key_of
from geoat_edge.maps.overpass_client import OverpassClient
from geoat_edge.maps.pack import Pack
from geoat_edge.maps.settings import PUBLIC_OVERPASS, MapSettings
from geoat_edge.maps.tile import Tile
from geoat_edge.maps.tile_cache import TileCache

log = logging.getLogger(__name__)

LOOK_AHEAD_M = 500
PATIENCE_S = 2.0  # with the disk, in the daemon
_MOVING_M = 30  # between two windows; more than a standing receiver wanders


@dataclass(frozen=True)
class Place:
    pairs: frozenset[str]
    state: ContextState
    why_none: str | None = field(default=None, compare=False)


def _nowhere(why: str) -> Place:
    return Place(frozenset(), "none", why)


_UNMAPPED = _nowhere("the map has nothing around this position")


class Surroundings:
    """`live` is for the daemon: `at` then never waits for the network or a hung disk, and never raises.

    Otherwise it waits for missing tiles, and raises ServiceError or InputError rather than go without.
    A bad map file raises InputError at the start, unless the daemon is `unattended` and nobody would read it.
    """

    def __init__(self, settings: MapSettings, live: bool, unattended: bool = False) -> None:
        self._settings = settings
        self._live = live
        self._unattended = unattended
        self._url = settings.overpass_url(live)
        self._cache = TileCache(settings)
        self._client = OverpassClient(self._url) if self._url else None
        self._fetcher: BackgroundFetcher | WaitingFetcher | None = None
        self._map: MapFile | None = None
        self._last_point: tuple[float, float] | None = None
        self._last_reason: str | None = None
        self._read_fault: str | None = None
        self._reader: threading.Thread | None = None
        self._answered: tuple[tuple[float, float], SquareRule, Place] | None = None
        # The tags are worked out again only when the position or a tile has changed.
        self._pairs_in = functools.lru_cache(1)(_pairs_in)

    def __enter__(self) -> "Surroundings":
        if self._settings.map:
            self._map = MapFile(self._settings.map, self._settings, self._live)
            if self._map.fault and not self._unattended:
                raise InputError(self._map.fault)
        if self._client:
            self._fetcher = (BackgroundFetcher if self._live else WaitingFetcher)(self._client, self._cache)
        if self._url == PUBLIC_OVERPASS:
            log.info(
                "map tiles come from the public Overpass server, which learns the position to about 2 km; "
                "a fleet should use --map or a server of its own"
            )
        return self

    def __exit__(self, *_: object) -> None:
        if self._fetcher:
            self._fetcher.close()
        if self._map and self._map.pack:
            if self._disk_hangs():
                self._map.pack.close.detach()  # closing would wait for the read
            else:
                self._map.pack.close()

    def at(self, position: Position | None, rule: SquareRule) -> Place:
        look_up = self._look_up_in_time if self._live else self.look_up
        place = look_up((position.lat, position.lon), rule) if position else _nowhere("no position")
        if place.why_none and place.why_none != self._last_reason:
            log.info("listening only, without map context: %s", place.why_none)
        self._last_reason = place.why_none
        return place

    def faults(self) -> list[str]:
        faults = [part.fault for part in (self._map, self._client, self._cache) if part]
        return [fault for fault in (self._read_fault, *faults) if fault]

    def _disk_hangs(self) -> bool:
        return self._reader is not None and self._reader.is_alive()

    def _look_up_in_time(self, point: tuple[float, float], rule: SquareRule) -> Place:
        """A read from a failing card can block for minutes, so it has a thread of its own."""
        if not self._disk_hangs():
            answer: Future[Place] = Future()

            def look_up() -> None:
                try:
                    answer.set_result(self.look_up(point, rule))
                except Exception as error:
                    answer.set_exception(error)

            self._read_fault = None
            self._reader = threading.Thread(target=look_up, name="look-up", daemon=True)
            self._reader.start()
            self._reader.join(PATIENCE_S)
            if not self._disk_hangs():
                self._answered = point, rule, answer.result()
                return answer.result()
        self._read_fault = "the disk that holds the map does not answer"
        if self._answered:
            last_point, last_rule, place = self._answered
            if place.pairs and last_rule == rule and distance_m(last_point, point) <= _MOVING_M:
                return Place(place.pairs, "stale")
        return _nowhere(self._read_fault)

    def look_up(self, point: tuple[float, float], rule: SquareRule) -> Place:
        """As `at`, but it logs nothing, and waits for the disk."""
        if abs(point[0]) > MAX_LATITUDE:
            return _nowhere(f"maps end at {MAX_LATITUDE}° of latitude")
        parts = cells_under(square(*point, rule.side_m))
        if self._map:
            place = self._from_map(self._map, point, parts, rule)
            if place.pairs or not self._fetcher:
                return place
        if self._fetcher:
            self._fetcher.request([*parts, *self._cells_ahead(point, rule)])
        return self._from_cache(parts, rule)

    def _from_map(
        self, file: MapFile, point: tuple[float, float], parts: Mapping[Cell, Box], rule: SquareRule
    ) -> Place:
        if self._live:
            file.follow()
        if not (pack := file.pack):
            return _nowhere(file.fault or f"the map {self._settings.map} is still being converted")
        try:
            return self._from_pack(pack, point, parts, rule)
        except InputError as error:
            file.repair(pack, wait=not self._live)
            if not self._live:
                return self._from_pack(file.pack or pack, point, parts, rule)
            self._read_fault = str(error)
            return _nowhere(str(error))

    def _from_pack(
        self, pack: Pack, point: tuple[float, float], parts: Mapping[Cell, Box], rule: SquareRule
    ) -> Place:
        if pack.bounds and not pack.bounds.holds(*point):
            return _nowhere(f"the position is outside the map {self._settings.map}")
        pairs = self._pairs_in(tuple((pack.tile(cell), box) for cell, box in parts.items()), rule)
        return Place(pairs, "fresh") if pairs else _UNMAPPED

    def _from_cache(self, parts: Mapping[Cell, Box], rule: SquareRule) -> Place:
        found = [(cached, box) for cell, box in parts.items() if (cached := self._cache.get(cell))]
        if len(found) < len(parts):
            return _nowhere(
                "waiting for tiles from Overpass" if self._fetcher else "no map; give --map or --overpass"
            )
        pairs = self._pairs_in(tuple((cached.tile, box) for cached, box in found), rule)
        is_stale = any(self._cache.is_stale(cached) for cached, _ in found)
        return Place(pairs, "stale" if is_stale else "fresh") if pairs else _UNMAPPED

    def _cells_ahead(self, point: tuple[float, float], rule: SquareRule) -> list[Cell]:
        """The tiles that a moving node is about to need, so that its context has no holes."""
        last, self._last_point = self._last_point, point
        if not (self._live and last and distance_m(last, point) > _MOVING_M):
            return []
        return list(cells_under(square(*point, rule.side_m + 2 * LOOK_AHEAD_M)))


def _pairs_in(parts: tuple[tuple[Tile, Box], ...], rule: SquareRule) -> frozenset[str]:
    found = frozenset[str]().union(*(tile.pairs_in(box, rule.enclosing) for tile, box in parts))
    return found if rule.keys == OSM_KEYS else frozenset(pair for pair in found if key_of(pair) in rule.keys)

"""The OpenStreetMap pairs around a position, from the map file or else from Overpass tiles."""

import functools
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from typing_extensions import Self

from geoat_edge.core.errors import InputError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.messages import ContextState, Position
from geoat_edge.maps.fetching import BackgroundFetcher, WaitingFetcher
from geoat_edge.maps.grid import MAX_LATITUDE, Box, Cell, cells_under, square
from geoat_edge.maps.map_file import discard_conversion, open_map
from geoat_edge.maps.osm_pairs import OSM_KEYS, SquareRule, key_of
from geoat_edge.maps.overpass_client import OverpassClient
from geoat_edge.maps.pack import Pack
from geoat_edge.maps.settings import NO_MAP, PUBLIC_OVERPASS, MapSettings
from geoat_edge.maps.tile import Tile
from geoat_edge.maps.tile_cache import TileCache

log = logging.getLogger(__name__)

Point = tuple[float, float]  # lat, lon


@dataclass(frozen=True)
class Place:
    pairs: frozenset[str]
    state: ContextState
    why_none: str | None = field(default=None, compare=False)


def nowhere(why: str) -> Place:
    return Place(frozenset(), "none", why)


_UNMAPPED = nowhere("the map has nothing around this position")


class Surroundings:
    """Waits for missing tiles, and raises ServiceError or InputError rather than go without."""

    def __init__(self, settings: MapSettings, faults: FaultRegister | None = None) -> None:
        self._settings = settings
        self._faults = faults or FaultRegister()
        self._cache = TileCache(settings, self._faults)
        self._fetcher: BackgroundFetcher | WaitingFetcher | None = None
        self._may_fetch = True
        self._pack: Pack | None = None
        self._last_reason: str | None = None
        # The pairs are worked out again only when the position or a tile has changed.
        self._pairs_in = functools.lru_cache(1)(_pairs_in)

    def __enter__(self) -> Self:
        if self._settings.map:
            self._open_map(self._settings.map)
        if url := self._settings.overpass_url:
            self._fetcher = self._new_fetcher(OverpassClient(url))
        if url == PUBLIC_OVERPASS:
            log.info(
                "map tiles come from the public Overpass server, which learns the position to about 2 km; "
                "a fleet should use --map or a server of its own"
            )
        return self

    def __exit__(self, *_: object) -> None:
        if self._fetcher:
            self._fetcher.close()
        if self._pack:
            self._pack.close()

    def at(self, position: Position | None, rule: SquareRule) -> Place:
        """As `look_up`, with a line in the log when the reason for having no place changes."""
        place = self.look_up((position.lat, position.lon), rule) if position else nowhere("no position")
        if place.why_none and place.why_none != self._last_reason:
            self._explain(place.why_none)
        self._last_reason = place.why_none
        return place

    def look_up(self, point: Point, rule: SquareRule) -> Place:
        if abs(point[0]) > MAX_LATITUDE:
            return nowhere(f"maps end at {MAX_LATITUDE}° of latitude")
        parts = cells_under(square(*point, rule.side_m))
        if self._settings.map:
            place = self._from_map(point, parts, rule)
            if place.pairs or not (self._fetcher and self._may_fetch):
                return place
        if self._fetcher:
            self._fetcher.request([*parts, *self._cells_ahead(point, rule)])
        return self._from_cache(parts, rule)

    def _explain(self, why_none: str) -> None:
        log.info(NO_MAP if why_none == NO_MAP else f"tags come from sound alone: {why_none}")

    def _open_map(self, path: Path) -> None:
        self._pack = open_map(path, self._settings)

    def _new_fetcher(self, client: OverpassClient) -> BackgroundFetcher | WaitingFetcher:
        return WaitingFetcher(client, self._cache)

    def _cells_ahead(self, point: Point, rule: SquareRule) -> list[Cell]:
        return []

    def _from_map(self, point: Point, parts: Mapping[Cell, Box], rule: SquareRule) -> Place:
        assert self._pack and self._settings.map
        try:
            return self._from_pack(self._pack, point, parts, rule)
        except InputError:
            discard_conversion(self._pack, self._settings.map)
            self._open_map(self._settings.map)
            return self._from_pack(self._pack, point, parts, rule)

    def _from_pack(self, pack: Pack, point: Point, parts: Mapping[Cell, Box], rule: SquareRule) -> Place:
        if pack.bounds and not pack.bounds.holds(*point):
            return nowhere(f"the position is outside the map {self._settings.map}")
        pairs = self._pairs_in(tuple((pack.tile(cell), box) for cell, box in parts.items()), rule)
        return Place(pairs, "fresh") if pairs else _UNMAPPED

    def _from_cache(self, parts: Mapping[Cell, Box], rule: SquareRule) -> Place:
        found = [(cached, box) for cell, box in parts.items() if (cached := self._cache.get(cell))]
        if len(found) < len(parts):
            return nowhere("waiting for tiles from Overpass" if self._fetcher else NO_MAP)
        pairs = self._pairs_in(tuple((cached.tile, box) for cached, box in found), rule)
        is_stale = any(self._cache.is_stale(cached) for cached, _ in found)
        return Place(pairs, "stale" if is_stale else "fresh") if pairs else _UNMAPPED


def _pairs_in(parts: tuple[tuple[Tile, Box], ...], rule: SquareRule) -> frozenset[str]:
    found = frozenset[str]().union(*(tile.pairs_in(box, rule.enclosing) for tile, box in parts))
    return found if rule.keys == OSM_KEYS else frozenset(pair for pair in found if key_of(pair) in rule.keys)

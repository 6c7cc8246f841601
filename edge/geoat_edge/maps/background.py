"""The daemon's surroundings, whose slow work happens in the background."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path

from geoat_edge.core.errors import InputError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.messages import Position
from geoat_edge.maps.fetching import BackgroundFetcher
from geoat_edge.maps.grid import Box, Cell, cells_under, distance_m, square
from geoat_edge.maps.map_file import MapFile
from geoat_edge.maps.osm_pairs import SquareRule
from geoat_edge.maps.overpass_client import OverpassClient
from geoat_edge.maps.settings import NO_MAP, MapSettings
from geoat_edge.maps.surroundings import Place, Point, Surroundings, nowhere

LOOK_AHEAD_M = 500
PATIENCE_S = 2.0  # with the disk
_MOVING_M = 30  # between two windows; more than a standing receiver wanders
_HANGING = "the disk that holds the map does not answer"


class BackgroundSurroundings(Surroundings):
    """A look-up never waits for the network or a hung disk, and never raises.

    A bad map file raises InputError at the start, unless the daemon is `unattended` and nobody would read it.
    """

    def __init__(self, settings: MapSettings, faults: FaultRegister, unattended: bool = False) -> None:
        super().__init__(settings, faults)
        self._unattended = unattended
        self._file: MapFile | None = None
        self._last_point: Point | None = None
        self._reader: threading.Thread | None = None
        self._answered: tuple[Point, SquareRule, Place] | None = None
        self._own_settings = settings
        self._ordered_map: Path | None = None
        # `--overpass off` says that the user means to go without.
        self._lacks_source = not (settings.map or settings.overpass)
        self._faults.set("map.missing", NO_MAP if self._lacks_source else None)

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        if self._file and self._file.pack:
            if self._disk_hangs():
                self._file.pack.close.detach()  # closing would wait for the read
            else:
                self._file.pack.close()

    def use_map(self, path: Path | None) -> None:
        """A pack that stands in for --map and --overpass from the next window, or none. For any thread."""
        self._ordered_map = path

    def at(self, position: Position | None, rule: SquareRule) -> Place:
        self._follow_order()
        place = super().at(position, rule)
        if self._lacks_source and position:  # tiles of earlier runs serve until they expire
            self._faults.set("map.missing", None if place.state == "fresh" else NO_MAP)
        return place

    def look_up(self, point: Point, rule: SquareRule) -> Place:
        """A read from a failing card can block for minutes, so it has a thread of its own."""
        if not self._disk_hangs():
            answer: Future[Place] = Future()

            def look_up() -> None:
                try:
                    answer.set_result(Surroundings.look_up(self, point, rule))
                except Exception as error:
                    answer.set_exception(error)

            self._reader = threading.Thread(target=look_up, name="look-up", daemon=True)
            self._reader.start()
            self._reader.join(PATIENCE_S)
            if not self._disk_hangs():
                self._faults.set("map.disk", None)
                self._answered = point, rule, answer.result()
                return answer.result()
        self._faults.set("map.disk", _HANGING)
        if self._answered:
            last_point, last_rule, place = self._answered
            if place.pairs and last_rule == rule and distance_m(last_point, point) <= _MOVING_M:
                return Place(place.pairs, "stale")
        return nowhere(_HANGING)

    def _follow_order(self) -> None:
        own, ordered = self._own_settings, self._ordered_map
        if (path := ordered or own.map) == self._settings.map or self._disk_hangs():
            return
        # Or a small map from afar would send the node to Overpass with its position.
        self._may_fetch = not ordered
        self._settings = own.model_copy(update={"map": path})
        self._file = MapFile(path, own, wait_s=PATIENCE_S) if path else None
        self._lacks_source = not (path or own.overpass)
        self._faults.set("map.missing", NO_MAP if self._lacks_source else None)
        self._faults.set("map.file", self._file.fault if self._file else None)

    def _disk_hangs(self) -> bool:
        return self._reader is not None and self._reader.is_alive()

    def _explain(self, why_none: str) -> None:
        if not (self._lacks_source and why_none == NO_MAP):  # the fault has said it
            super()._explain(why_none)

    def _open_map(self, path: Path) -> None:
        self._file = MapFile(path, self._settings)
        if self._file.fault and not self._unattended:
            raise InputError(self._file.fault)
        self._faults.set("map.file", self._file.fault)

    def _new_fetcher(self, client: OverpassClient) -> BackgroundFetcher:
        return BackgroundFetcher(client, self._cache, self._faults)

    def _cells_ahead(self, point: Point, rule: SquareRule) -> list[Cell]:
        """The tiles that a moving node is about to need, so that its context has no holes."""
        last, self._last_point = self._last_point, point
        if not (last and distance_m(last, point) > _MOVING_M):
            return []
        return list(cells_under(square(*point, rule.side_m + 2 * LOOK_AHEAD_M)))

    def _from_map(self, point: Point, parts: Mapping[Cell, Box], rule: SquareRule) -> Place:
        file = self._file
        assert file
        file.follow()
        fault, pack = file.fault, file.pack
        place = nowhere(fault or f"the map {self._settings.map} is still being converted")
        if pack:
            try:
                place = self._from_pack(pack, point, parts, rule)
            except InputError as error:
                file.repair(pack)
                fault, place = str(error), nowhere(str(error))
        self._faults.set("map.file", fault)
        return place

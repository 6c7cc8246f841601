"""Fills the tile cache: in the background for the daemon, and by waiting for every other command."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Sequence

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.maps.grid import Cell
from geoat_edge.maps.overpass_client import REQUEST_TIMEOUT_S, Declined, OverpassClient, Unreachable
from geoat_edge.maps.tile_cache import TileCache

log = logging.getLogger(__name__)

WAIT_S = 180.0  # for each tile
UNREACHABLE_ATTEMPTS = 3
SAVE_RETRY_S = 20.0


def _needs_fetching(cache: TileCache, cell: Cell) -> bool:
    cached = cache.get(cell)
    return cached is None or cache.is_stale(cached)


class BackgroundFetcher:
    def __init__(self, client: OverpassClient, cache: TileCache, faults: FaultRegister) -> None:
        self._faults = faults
        self._client = client
        self._cache = cache
        self._wanted: Sequence[Cell] = ()
        self._wake = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="overpass", daemon=True)
        self._thread.start()

    def request(self, cells: Sequence[Cell]) -> None:
        """Replaces the last request, so that a bus never waits for tiles that it has left behind."""
        self._wanted = cells
        self._wake.set()

    def close(self) -> None:
        self._closing.set()
        self._wake.set()
        self._client.worker.close()
        self._thread.join(timeout=2)

    def _run(self) -> None:
        while not self._closing.is_set():
            self._wake.clear()
            self._cache.save()
            due = [cell for cell in self._wanted if _needs_fetching(self._cache, cell)]
            if not due:
                self._faults.set("map.overpass", None)
                self._client.worker.rest()
                self._wake.wait(SAVE_RETRY_S)
            elif pause_s := self._client.pause_s():
                if pause_s > SAVE_RETRY_S:
                    self._client.worker.rest()
                self._closing.wait(min(pause_s, SAVE_RETRY_S))
            else:
                self._fetch(min(due, key=lambda cell: self._cache.get(cell) is not None))

    def _fetch(self, cell: Cell) -> None:
        with contextlib.suppress(ServiceError):
            self._cache.put(cell, self._client.fetch(cell, REQUEST_TIMEOUT_S))
        if not self._closing.is_set():
            fault = self._client.fault
            self._faults.set("map.overpass", fault and f"{fault}; trying again in the background")


class WaitingFetcher:
    def __init__(self, client: OverpassClient, cache: TileCache) -> None:
        self._client = client
        self._cache = cache
        self._refreshes = True

    def request(self, cells: Sequence[Cell]) -> None:
        """Returns once the cache holds each cell, or raises ServiceError."""
        for cell in cells:
            cached = self._cache.get(cell)
            if cached is None or (self._refreshes and self._cache.is_stale(cached)):
                with self._turn():
                    self._fetch(cell, is_refresh=cached is not None)

    def close(self) -> None:
        self._client.worker.close()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Jobs that share a state folder take turns, since the usage policy forbids parallel queries."""
        from filelock import FileLock

        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # the cache reports a failing disk
                stack.enter_context(FileLock(self._cache.folder() / "lock"))
            yield

    def _fetch(self, cell: Cell, is_refresh: bool) -> None:
        deadline = time.monotonic() + WAIT_S
        attempts = 0
        while _needs_fetching(self._cache, cell):
            time.sleep(self._client.pause_s())
            attempts += 1
            try:
                self._cache.put(cell, self._client.fetch(cell, deadline - time.monotonic()))
                return
            except ServiceError as error:
                if is_refresh:
                    log.warning("%s; using the tiles fetched earlier", self._client.fault)
                    self._refreshes = False
                    return
                is_busy = isinstance(error, Declined) and error.busy
                may_pass = is_busy or (isinstance(error, Unreachable) and attempts < UNREACHABLE_ATTEMPTS)
                if not may_pass or time.monotonic() + self._client.pause_s() >= deadline:
                    raise ServiceError(f"{self._client.fault}; try again later, or give --map") from None
                if is_busy:
                    log.info("%s; waiting %.0f s", self._client.fault, self._client.pause_s())

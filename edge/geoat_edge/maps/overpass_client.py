"""When an Overpass server may be asked: one query at a time, and with growing pauses after failures."""

import time
from urllib.parse import urlsplit

from geoat_edge.core.backoff import Backoff
from geoat_edge.core.errors import ServiceError
from geoat_edge.core.processes import Worker
from geoat_edge.maps.grid import Cell
from geoat_edge.maps.settings import PUBLIC_OVERPASS
from geoat_edge.maps.tile import Tile

REQUEST_TIMEOUT_S = 120.0  # the query allows the server 90 s, after up to 15 s in its queue
PUBLIC_PAUSE_S = 2.0
# First and longest pause. A request that reached no server cost it nothing, so it is soon repeated.
UNREACHABLE_PAUSE_S = (1.25, 25.0)
DECLINED_PAUSE_S = (37.5, 750.0)
_JITTER = 0.2  # which leaves the 30 s that public servers ask for after a refusal
_LONGEST_RETRY_AFTER_S = 86400


class Unreachable(ServiceError):
    """No connection, or it broke."""


class Declined(ServiceError):
    """The server took the request, and gave no tile. `busy` means that asking later may help."""

    def __init__(self, reason: str, retry_after_s: float = 0, busy: bool = False) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s
        self.busy = busy


class OverpassClient:
    def __init__(self, url: str) -> None:
        self._url = url
        self.host = urlsplit(url).netloc  # the rest of a URL may hold a key, so it is never shown
        self.worker = Worker()
        self.fault: str | None = None
        self._after_unreachable = Backoff(*UNREACHABLE_PAUSE_S, _JITTER)
        self._after_declined = Backoff(*DECLINED_PAUSE_S, _JITTER)
        self._not_before = 0.0

    def pause_s(self) -> float:
        """How long to wait before the next `fetch`."""
        return max(self._not_before - time.monotonic(), 0)

    def fetch(self, cell: Cell, timeout_s: float) -> Tile:
        """One attempt. A failure sets `fault` and raises ServiceError."""
        timeout_s = min(timeout_s, REQUEST_TIMEOUT_S)
        try:
            tile = self.worker.call(
                "geoat_edge.maps.overpass:download_tile", self._url, cell, timeout_s=timeout_s
            )
        except TimeoutError:
            raise self._failed(Unreachable(f"no answer in {timeout_s:.0f} s")) from None
        except OSError as error:
            raise self._failed(Unreachable(f"cannot start the request: {error}")) from None
        except ServiceError as error:
            raise self._failed(error) from None
        self.fault = None
        self._after_unreachable.reset()
        self._after_declined.reset()
        self._not_before = time.monotonic() + (PUBLIC_PAUSE_S if self._url == PUBLIC_OVERPASS else 0)
        return tile

    def _failed(self, error: ServiceError) -> ServiceError:
        pause = (self._after_unreachable if isinstance(error, Unreachable) else self._after_declined).next_s()
        if isinstance(error, Declined):
            pause = max(pause, min(error.retry_after_s, _LONGEST_RETRY_AFTER_S))
        self._not_before = time.monotonic() + pause
        self.fault = f"Overpass at {self.host} failed: {error}"
        return error

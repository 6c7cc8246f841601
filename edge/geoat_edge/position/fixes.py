"""The last minutes of GPS fixes on the monotonic clock, and UTC as learnt from them."""

import threading
from collections import deque
from typing import NamedTuple

from geoat_edge.core.messages import WINDOW_S, Position

MAX_AGE_S = WINDOW_S / 2  # from the middle of a window, so the fix was made during it
STEADY_FOR_S = 2.0
JITTER_S = 1.0
HOLD_TIME_S = 6 * 3600  # a crystal that is 50 ppm off drifts by a second in this time
_EARLIEST_UTC = 1_577_836_800  # 2020; a receiver that missed a week rollover is 19.6 years early
_HISTORY = 1200  # two minutes at 10 Hz


class _Fix(NamedTuple):
    at: float
    lat: float
    lon: float


class FixHistory:
    def __init__(self) -> None:
        self._fixes: deque[_Fix] = deque(maxlen=_HISTORY)
        self._lock = threading.Lock()
        self._last_report: tuple[float, float, float] | None = None
        self._steady: deque[tuple[float, float]] = deque(maxlen=100)  # received, UTC minus received
        self._clock: tuple[float, float] | None = None  # the same pair, last confirmed

    def add(self, lat: float, lon: float, utc: float | None, received: float) -> None:
        at = received
        if utc is not None:
            if (utc, lat, lon) == self._last_report:
                return  # gpsd repeats a fix for each sentence, and a hung receiver for ever
            self._last_report = utc, lat, lon
            self._learn_time(utc, received)
            if (offset := self.utc_offset(received)) is not None:
                at = min(received, utc - offset)  # fixes that were held up on the way keep their true age
        with self._lock:
            self._fixes.append(_Fix(at, lat, lon))

    def nearest(self, at: float) -> Position | None:
        with self._lock:
            fix = min(reversed(self._fixes), key=lambda fix: abs(fix.at - at), default=None)
        if fix is None or abs(fix.at - at) > MAX_AGE_S:
            return None
        return Position(
            lat=round(fix.lat, 7), lon=round(fix.lon, 7), source="gps", age_s=round(abs(fix.at - at), 1)
        )

    def age_s(self, now: float) -> float | None:
        with self._lock:
            return max(now - self._fixes[-1].at, 0) if self._fixes else None

    def is_current(self, now: float) -> bool:
        age_s = self.age_s(now)
        return age_s is not None and age_s <= MAX_AGE_S

    def utc_offset(self, now: float) -> float | None:
        clock = self._clock
        return clock[1] if clock and now - clock[0] <= HOLD_TIME_S else None

    def _learn_time(self, utc: float, received: float) -> None:
        """Trusts the receiver's time once three or more fixes have kept step with the monotonic clock."""
        offset = utc - received
        if any(abs(offset - earlier) > JITTER_S for _, earlier in self._steady):
            self._steady.clear()
        self._steady.append((received, offset))
        if len(self._steady) >= 3 and received - self._steady[0][0] >= STEADY_FOR_S and utc >= _EARLIEST_UTC:
            # Delay only ever lowers the offset, so the largest is the truest.
            self._clock = received, max(offset for _, offset in self._steady)

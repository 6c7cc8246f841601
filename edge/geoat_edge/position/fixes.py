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
_MOVING_M_S = 1.0  # more than a standing receiver reports
_HISTORY = 1200  # two minutes at 10 Hz


class _Fix(NamedTuple):
    at: float
    lat: float
    lon: float
    speed_m_s: float | None = None
    accuracy_m: float | None = None


class FixHistory:
    def __init__(self) -> None:
        self._fixes: deque[_Fix] = deque(maxlen=_HISTORY)
        self._lock = threading.Lock()
        self._last_report: tuple[float, float, float] | None = None
        self._steady: deque[tuple[float, float]] = deque(maxlen=100)  # received, UTC minus received
        self._clock: tuple[float, float] | None = None  # the same pair, last confirmed

    def add(
        self,
        lat: float,
        lon: float,
        utc: float | None,
        received: float,
        speed_m_s: float | None = None,
        accuracy_m: float | None = None,
    ) -> None:
        at = received
        known = {"speed_m_s": speed_m_s, "accuracy_m": accuracy_m}
        motion = {name: round(value, 1) for name, value in known.items() if value is not None}
        if utc is not None:
            # gpsd repeats a fix for each sentence, with what that adds, and a hung receiver for ever.
            if (utc, lat, lon) == self._last_report:
                with self._lock:
                    self._fixes[-1] = self._fixes[-1]._replace(**motion)
                return
            self._last_report = utc, lat, lon
            self._learn_time(utc, received)
            if (offset := self.utc_offset(received)) is not None:
                at = min(received, utc - offset)  # fixes that were held up on the way keep their true age
        with self._lock:
            self._fixes.append(_Fix(at, lat, lon, **motion))

    def nearest(self, at: float) -> Position | None:
        with self._lock:
            fix = min(reversed(self._fixes), key=lambda fix: abs(fix.at - at), default=None)
            # A bus at a stop has a speed of 0; a pole is spared the bytes.
            moves = any((fix.speed_m_s or 0) >= _MOVING_M_S for fix in self._fixes)
        if fix is None or abs(fix.at - at) > MAX_AGE_S:
            return None
        return Position(
            lat=round(fix.lat, 7),
            lon=round(fix.lon, 7),
            source="gps",
            age_s=round(abs(fix.at - at), 1),
            speed_m_s=fix.speed_m_s if moves else None,
            accuracy_m=fix.accuracy_m if moves else None,
        )

    def accuracy_m(self) -> float | None:
        with self._lock:
            return self._fixes[-1].accuracy_m if self._fixes else None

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

"""Turns monotonic instants into UTC, by the best clock that the node has."""

import ctypes
import sys
import time
from datetime import datetime, timezone

from geoat_edge.core.messages import Clock

# The kernel's error bound reaches this when nothing disciplines the clock; `timedatectl` uses the same test.
UNSYNCED_ERROR_US = 16_000_000


class _Timex(ctypes.Structure):
    _fields_ = (
        ("modes", ctypes.c_uint),
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror", ctypes.c_long),
        ("rest", ctypes.c_char * 256),
    )


def system_clock_is_synchronised() -> bool:
    if sys.platform != "linux":
        return False
    timex = _Timex()
    return ctypes.CDLL(None).adjtimex(ctypes.byref(timex)) >= 0 and timex.maxerror < UNSYNCED_ERROR_US


def utc_at(instant: float, gps_offset: float | None) -> tuple[datetime, Clock]:
    """`gps_offset` is GPS's UTC seconds less the monotonic clock, where known.

    The system's offset is read afresh, so a clock step during a window cannot leave it with the old time.
    """
    clock: Clock = "ntp" if system_clock_is_synchronised() else "unsynced"
    offset = time.time() - time.monotonic()
    if clock == "unsynced" and gps_offset is not None:
        clock, offset = "gps", gps_offset
    return datetime.fromtimestamp(instant + offset, timezone.utc), clock

"""What the readers of GPX and NMEA have in common."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# No point or sentence is this long, so text that has none for so long is dropped rather than held.
_LONGEST_RUN = 1 << 20


class TrackPoint(NamedTuple):
    time: float  # Unix seconds
    lat: float
    lon: float
    segment: float  # changes where the recording was interrupted
    speed_m_s: float = math.nan  # as the receiver gave it


class Waypoint(NamedTuple):
    """A place that was marked, as some recorders do at the start of each file."""

    point: TrackPoint
    name: str


class UnusableTrack(Exception):
    """Why a file that is GPX or NMEA has no point."""


def is_fix(lat: float, lon: float) -> bool:
    """0,0 is how some loggers write that they have none."""
    return abs(lat) <= 90 and abs(lon) <= 180 and (lat, lon) != (0, 0)


def recut(chunks: Iterable[str], *openings: str) -> Iterator[str]:
    """The same text, cut only before one of `openings`; the first that occurs is preferred."""
    held = ""
    for chunk in chunks:
        held += chunk
        cut = next((at for opening in openings if (at := held.rfind(opening)) > 0), 0)
        if len(held) - cut > _LONGEST_RUN:
            cut = len(held)
        if cut:
            yield held[:cut]
            held = held[cut:]
    yield held

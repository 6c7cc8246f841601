"""A recorded route, and the position on it at a given time."""

from array import array
from collections.abc import Iterable
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import Position
from geoat_edge.maps.grid import distance_m, longitude_step
from geoat_edge.position.fixes import MAX_AGE_S
from geoat_edge.position.track_files import TrackPoint, read_points

# The longest gaps between two points that are bridged by a straight line.
BREAK_S = 30  # where the file says that the fix was lost, or a new segment begins
MOVING_S = 300
STANDING_S = 3600  # many loggers write nothing while they stand still
STANDING_M = 100
MAX_SPEED_M_S = 150  # faster than any train, so one of the two points is wrong


class Track:
    def __init__(self, points: Iterable[TrackPoint]) -> None:
        values = array("d")
        for point in points:
            values.extend(point)
        table = np.frombuffer(values).reshape(-1, len(TrackPoint._fields))
        self._times, first = np.unique(table[:, 0], return_index=True)
        self._table = table[first]

    def __len__(self) -> int:
        return len(self._times)

    @property
    def start(self) -> datetime:
        return datetime.fromtimestamp(self._times[0], timezone.utc)

    @property
    def end(self) -> datetime:
        return datetime.fromtimestamp(self._times[-1], timezone.utc)

    def position(self, time: datetime) -> Position | None:
        """None before and after the track, and in its long gaps. `age_s` is the time to the nearest point."""
        at = time.timestamp()
        index = int(np.searchsorted(self._times, at))
        around = [TrackPoint(*row) for row in self._table[max(index - 1, 0) : index + 1].tolist()]
        nearest = min(around, key=lambda point: abs(point.time - at))
        lat, lon, age_s = nearest.lat, nearest.lon, abs(nearest.time - at)
        if len(around) == 2 and _is_bridged(*around):
            before, after = around
            share = (at - before.time) / (after.time - before.time)
            lat = before.lat + share * (after.lat - before.lat)
            lon = longitude_step(0, before.lon + share * longitude_step(before.lon, after.lon))
        elif age_s > MAX_AGE_S:
            return None
        return Position(lat=round(lat, 7), lon=round(lon, 7), source="track", age_s=round(age_s, 1))


def read_track(path: Path) -> Track:
    """From a GPX file or an NMEA log."""
    try:
        return Track(read_points(path))
    except OSError as error:
        raise InputError(f"cannot read the track {path}: {error.strerror}") from None


def _is_bridged(before: TrackPoint, after: TrackPoint) -> bool:
    gap_s = after.time - before.time
    metres = distance_m((before.lat, before.lon), (after.lat, after.lon))
    if before.segment != after.segment:
        longest_s = BREAK_S
    else:
        longest_s = STANDING_S if metres <= STANDING_M else MOVING_S
    return gap_s <= longest_s and metres <= MAX_SPEED_M_S * gap_s

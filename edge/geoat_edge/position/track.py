"""A recorded route, and the position on it at a given time."""

import math
from array import array
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from pathlib import Path, PureWindowsPath

import numpy as np

from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import Position
from geoat_edge.core.text import printable
from geoat_edge.maps.grid import distance_m, longitude_step
from geoat_edge.position.fixes import MAX_AGE_S
from geoat_edge.position.nmea import ROLLOVER
from geoat_edge.position.track_files import read_points
from geoat_edge.position.track_points import TrackPoint, Waypoint

# The longest gaps between two points that are bridged by a straight line.
BREAK_S = 30  # where the file says that the fix was lost, or a new segment begins
MOVING_S = 300
STANDING_S = 3600  # many loggers write nothing while they stand still
STANDING_M = 100
MAX_SPEED_M_S = 150  # faster than any train, so one of the two points is wrong
WAYPOINT_S = 60  # how long before or after a recording its place may have been marked
_MOVING_M_S = 1.0  # more than a standing receiver reports
_DEGREE_M = 111_195


class Track:
    def __init__(self, points: Iterable[TrackPoint | Waypoint]) -> None:
        values = array("d")
        self._waypoints: dict[str, list[TrackPoint]] = {}
        for point in points:
            if isinstance(point, Waypoint):
                self._waypoints.setdefault(_stem(point.name), []).append(point.point)
                point = point.point
            values.extend(point)
        table = np.frombuffer(values).reshape(-1, len(TrackPoint._fields))
        # Of the sentences that tell of one fix, that with the speed is kept.
        order = np.lexsort((np.isnan(table[:, 4]), table[:, 0]))
        table = table[order[np.unique(table[order, 0], return_index=True)[1]]]
        self._table = table if self._waypoints else table[~_are_spikes(table)]
        self._times = self._table[:, 0].copy()
        # A bus at a stop has a speed of 0; a pole has none.
        extent_m = distance_m(*(tuple(corner(self._table[:, 1:3], 0)) for corner in (np.min, np.max)))
        self._moves = extent_m > STANDING_M or bool((self._table[:, 4] >= _MOVING_M_S).any())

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
        # A receiver that missed a week rollover dates its fixes 1024 weeks early.
        return self._at(time.timestamp()) or self._at(time.timestamp() - ROLLOVER.total_seconds())

    def position_in(self, file: str, start: datetime, duration_s: float, offset_s: float) -> Position | None:
        """Within a recording, for the whole of which a waypoint holds that names it or was marked in it."""
        time = start + timedelta(seconds=offset_s)
        if not self._waypoints:
            return self.position(time)
        marks = self._waypoints.get(_stem(file))
        if not marks:
            if position := self.position(time):
                return position
            span = start.timestamp() - WAYPOINT_S, start.timestamp() + duration_s + WAYPOINT_S
            index = int(np.searchsorted(self._times, time.timestamp()))
            marks = [mark for mark in self._around(index) if span[0] <= mark.time <= span[1]]
        if not marks:
            return None
        mark = min(marks, key=lambda mark: abs(mark.time - time.timestamp()))
        return _position(mark.lat, mark.lon, abs(mark.time - time.timestamp()), math.nan)

    def _around(self, index: int) -> list[TrackPoint]:
        return [TrackPoint(*row) for row in self._table[max(index - 1, 0) : index + 1].tolist()]

    def _at(self, at: float) -> Position | None:
        around = self._around(int(np.searchsorted(self._times, at)))
        nearest = min(around, key=lambda point: abs(point.time - at))
        lat, lon, age_s = nearest.lat, nearest.lon, abs(nearest.time - at)
        speed_m_s = nearest.speed_m_s if age_s <= MAX_AGE_S else math.nan
        if len(around) == 2 and _is_bridged(*around):
            before, after = around
            share = (at - before.time) / (after.time - before.time)
            lat = before.lat + share * (after.lat - before.lat)
            lon = longitude_step(0, before.lon + share * longitude_step(before.lon, after.lon))
            if not 0 <= speed_m_s <= MAX_SPEED_M_S:
                speed_m_s = self._mean_speed_m_s(at, before, after)
        elif age_s > MAX_AGE_S:
            return None
        return _position(lat, lon, age_s, speed_m_s if self._moves else math.nan)

    def _mean_speed_m_s(self, at: float, before: TrackPoint, after: TrackPoint) -> float:
        """Over the window if it has several points, since each wanders by metres."""
        first, end = np.searchsorted(self._times, [at - MAX_AGE_S, at + MAX_AGE_S])
        before = min(before, TrackPoint(*self._table[first].tolist()))
        after = max(after, TrackPoint(*self._table[end - 1].tolist()))
        if after.time - before.time > 2 * BREAK_S:
            return math.nan
        return distance_m((before.lat, before.lon), (after.lat, after.lon)) / (after.time - before.time)


def read_track(path: Path) -> Track:
    """From a GPX file or an NMEA log."""
    try:
        return Track(read_points(path))
    except OSError as error:
        raise InputError(f"cannot read the track {printable(str(path))}: {error.strerror}") from None


def _is_bridged(before: TrackPoint, after: TrackPoint) -> bool:
    gap_s = after.time - before.time
    metres = distance_m((before.lat, before.lon), (after.lat, after.lon))
    if before.segment != after.segment:
        longest_s = BREAK_S
    else:
        longest_s = STANDING_S if metres <= STANDING_M else MOVING_S
    return gap_s <= longest_s and metres <= MAX_SPEED_M_S * gap_s


def _position(lat: float, lon: float, age_s: float, speed_m_s: float) -> Position:
    return Position(
        lat=round(lat, 7),
        lon=round(lon, 7),
        source="track",
        age_s=round(age_s, 1),
        speed_m_s=round(speed_m_s, 1) if 0 <= speed_m_s <= MAX_SPEED_M_S else None,
    )


def _are_spikes(table: np.ndarray) -> np.ndarray:
    """Points that are out of reach of both neighbours, while those agree: a digit was garbled."""

    def out_of_reach(step: int) -> np.ndarray:
        seconds, north, east = (table[step:, :3] - table[:-step, :3]).T
        east = ((east + 180) % 360 - 180) * np.cos(np.radians(table[step:, 1]))
        return np.asarray(np.hypot(north, east) * _DEGREE_M > MAX_SPEED_M_S * seconds)

    spikes, far = np.zeros(len(table), bool), out_of_reach(1)
    spikes[1:-1] = far[:-1] & far[1:] & ~out_of_reach(2)
    return spikes


def _stem(name: str) -> str:
    return PureWindowsPath(name).stem.lower()  # which takes either kind of slash

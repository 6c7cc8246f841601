"""Where a replayed window was recorded, and what the map has there."""

import logging

from geoat_edge.core.messages import Position, format_time
from geoat_edge.maps.osm_pairs import SquareRule
from geoat_edge.maps.surroundings import Place, Surroundings
from geoat_edge.settings import ReplaySettings
from geoat_edge.sources.recordings import RecordingSource

log = logging.getLogger(__name__)


class Whereabouts:
    def __init__(self, settings: ReplaySettings, surroundings: Surroundings, rule: SquareRule) -> None:
        self._fixed = settings.fixed_position()
        self._surroundings = surroundings
        self._rule = rule
        self._track = None
        self._has_left_track = False
        if settings.track:
            from geoat_edge.position.track import read_track

            self._track = read_track(settings.track)

    def at(self, source: RecordingSource, offset_s: float) -> tuple[Position | None, Place]:
        position = self._fixed or source.position
        if self._track and source.start and (time := source.time_at(offset_s)):
            position = self._track.position_in(
                source.recording.path.name, source.start, source.recording.duration_s, offset_s
            )
            if not position and not self._has_left_track:
                self._has_left_track = True
                times = map(format_time, (time, self._track.start, self._track.end))
                log.warning("the track has no position for %s; it runs from %s to %s", *times)
        return position, self._surroundings.at(position, self._rule)

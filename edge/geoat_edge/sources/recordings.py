"""Recordings as a source of windows, with when and where each was made."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo
from pathlib import Path

from geoat_edge.audio.excerpts import Excerpt
from geoat_edge.audio.metadata import read_origin
from geoat_edge.audio.names import without_positions
from geoat_edge.audio.recording import Recording
from geoat_edge.audio.sound_files import describe
from geoat_edge.audio.windows import SHORTEST_TAIL_S
from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import WINDOW_S, Clock, Position
from geoat_edge.core.text import printable
from geoat_edge.sources.source import Window

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordingSource:
    recording: Recording
    name: str  # the path as the user gave it
    start: datetime | None
    clock: Clock
    position: Position | None

    @property
    def windows(self) -> int:
        whole, tail = divmod(self.recording.frames, WINDOW_S * self.recording.rate)
        return max(1, whole + (tail >= SHORTEST_TAIL_S * self.recording.rate))

    def time_at(self, offset_s: float) -> datetime | None:
        return self.start and self.start + timedelta(seconds=offset_s)

    def window(self, excerpt: Excerpt, calibration_db: float | None) -> Window:
        return Window(
            excerpt.samples,
            self.recording.rate,
            round(excerpt.offset_s, 3),
            () if excerpt.damaged_at_s is None else ("gap",),
            calibration_db,
        )


def read_sources(
    files: Sequence[Path], given: datetime | None, zone: tzinfo | None, fail: Callable[[str], None]
) -> Iterator[RecordingSource]:
    """`given` is the start of the first file, which the others follow without a pause."""
    noted: set[str] = set()
    for path in files:
        lost_count = "; --start cannot time the files after it" if given and path != files[-1] else ""
        try:
            recording = describe(path)
        except InputError as error:
            fail(f"{error}{lost_count}")
            given = None
            continue
        origin = read_origin(recording, zone)
        for note in () if given else sorted(set(origin.notes) - noted):
            log.warning("%s: %s", printable(str(path)), note)
            noted.add(note)
        clock: Clock = "given" if given else "file" if origin.start else "unsynced"
        yield RecordingSource(recording, _name(path), given or origin.start, clock, origin.position)
        if lost_count and not recording.has_true_length:
            log.warning("%s: its true length is unknown%s", printable(str(path)), lost_count)
        given = (
            given + timedelta(seconds=recording.duration_s) if given and recording.has_true_length else None
        )


def hide_positions(sources: Sequence[RecordingSource]) -> list[RecordingSource]:
    """Some recorders put their exact place into the name. A number keeps the names apart."""
    return [
        replace(source, name=without_positions(source.name, f"[place {number}]"))
        for number, source in enumerate(sources, 1)
    ]


def pipe_source(recording: Recording, given: datetime | None) -> RecordingSource:
    return RecordingSource(recording, _name(recording.path), given, "given" if given else "unsynced", None)


def _name(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")

"""A piece is a few windows of one recording, with all that a process needs to tag them.

Pieces are cut the same way whoever tags them, so one process, many and a cluster give the same records.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from geoat_edge.audio.sound_files import read_windows
from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import WINDOW_S, Position, Record
from geoat_edge.maps.surroundings import Place
from geoat_edge.model.tagger import Tagger
from geoat_edge.pipeline import Occasion, make_record
from geoat_edge.settings import RecordSettings
from geoat_edge.sources.recordings import Source
from geoat_edge.sources.source import Window

PIECE_WINDOWS = 12

Locate = Callable[[Source, float], tuple[Position | None, Place]]


@dataclass(frozen=True)
class Piece:
    source: Source
    key: str  # names the source, and the way it is tagged, in record ids
    first: int
    whereabouts: list[tuple[Position | None, Place]]  # one for each window


@dataclass(frozen=True)
class Defect:
    file: str
    message: str


def cut_pieces(source: Source, key: str, done: int, locate: Locate) -> Iterator[Piece]:
    """Leaves out the pieces within the first `done` windows, but for the last, which may find a defect."""
    size = PIECE_WINDOWS if source.recording.seeks_quickly else source.windows
    for first in range(max(done - 1, 0) // size * size, source.windows, size):
        starts = range(first * WINDOW_S, min(first + size, source.windows) * WINDOW_S, WINDOW_S)
        middles = [(start + min(start + WINDOW_S, source.recording.duration_s)) / 2 for start in starts]
        yield Piece(source, key, first, [locate(source, middle) for middle in middles])


def with_absolute_path(piece: Piece) -> Piece:
    recording = replace(piece.source.recording, path=piece.source.recording.path.absolute())
    return replace(piece, source=replace(piece.source, recording=recording))


def tag_piece(piece: Piece, tagger: Tagger, settings: RecordSettings) -> Iterator[Record | Defect]:
    source, rate = piece.source, piece.source.recording.rate
    windows = read_windows(source.recording, piece.first)
    try:
        for number, (position, place), samples in zip(
            itertools.count(piece.first), piece.whereabouts, windows
        ):
            window = Window(samples, rate, number * WINDOW_S, calibration_db=settings.calibration_db)
            start = source.time_at(window.started)
            occasion = Occasion(f"{piece.key}/{number}", start, source.clock, position, place, source.name)
            yield make_record(window, occasion, tagger, settings)[0]
            if len(samples) < WINDOW_S * rate:
                next(windows, None)  # raises if the window is short because the file breaks off
    except InputError as error:
        yield Defect(source.name, str(error))

"""A piece is a few windows of one recording, with all that a process needs to tag them.

Pieces are cut the same way whoever tags them, so one process, many and a cluster give the same records.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from geoat_edge.audio.excerpts import Excerpt
from geoat_edge.audio.sound_files import damage_in, read_excerpts
from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import WINDOW_S, Position, Record
from geoat_edge.maps.surroundings import Place, nowhere
from geoat_edge.model.tagger import Tagger
from geoat_edge.pipeline import Measured, Occasion, make_records, measure_window
from geoat_edge.replay.batches import timed_batches
from geoat_edge.settings import ReplaySettings
from geoat_edge.sources.recordings import RecordingSource

PIECE_WINDOWS = 12

Spot = tuple[Position | None, Place]


@dataclass(frozen=True)
class Piece:
    source: RecordingSource
    key: str  # names the source, and the way it is tagged, in record ids
    first: int
    spots: list[Spot]  # one for each window


@dataclass(frozen=True)
class Defect:
    file: str
    message: str


def piece_starts(source: RecordingSource, done: int = 0) -> range:
    return range(done, source.windows, PIECE_WINDOWS if source.recording.seeks_quickly else source.windows)


def cut_pieces(
    source: RecordingSource, key: str, done: int, locate: Callable[[RecordingSource, float], Spot]
) -> Iterator[Piece]:
    """Leaves out the first `done` windows."""
    firsts = piece_starts(source, done)
    for first in firsts:
        starts = range(first * WINDOW_S, min(first + firsts.step, source.windows) * WINDOW_S, WINDOW_S)
        middles = [(start + min(start + WINDOW_S, source.recording.duration_s)) / 2 for start in starts]
        yield Piece(source, key, first, [locate(source, middle) for middle in middles])


def with_absolute_path(piece: Piece) -> Piece:
    recording = replace(piece.source.recording, path=piece.source.recording.path.absolute())
    return replace(piece, source=replace(piece.source, recording=recording))


def tag_pieces(
    pieces: Iterable[Piece], tagger: Tagger, settings: ReplaySettings
) -> Iterator[Record | Defect]:
    measured = (each for piece in pieces for each in _measure_piece(piece, tagger, settings))
    for batch in timed_batches(measured):
        yield from _tag(batch, tagger, settings)


def tag_excerpt(
    excerpt: Excerpt, source: RecordingSource, key: str, spot: Spot, tagger: Tagger, settings: ReplaySettings
) -> list[Record | Defect]:
    return _tag(list(_measure(excerpt, source, key, spot, tagger, settings)), tagger, settings)


def _tag(batch: list[Measured | Defect], tagger: Tagger, settings: ReplaySettings) -> list[Record | Defect]:
    records = iter(make_records([each for each in batch if isinstance(each, Measured)], tagger, settings))
    return [each if isinstance(each, Defect) else next(records) for each in batch]


def _measure_piece(piece: Piece, tagger: Tagger, settings: ReplaySettings) -> Iterator[Measured | Defect]:
    excerpts = read_excerpts(piece.source.recording, piece.first, settings.channel)
    try:
        for spot, excerpt in zip(piece.spots, excerpts, strict=False):
            yield from _measure(excerpt, piece.source, piece.key, spot, tagger, settings)
    except InputError as error:
        yield Defect(piece.source.name, str(error))


def _measure(
    excerpt: Excerpt, source: RecordingSource, key: str, spot: Spot, tagger: Tagger, settings: ReplaySettings
) -> Iterator[Measured | Defect]:
    if damage := damage_in(excerpt):
        yield Defect(source.name, f"{source.name}: {damage}")
    if not excerpt.is_worth_tagging(source.recording.rate):
        return
    if not excerpt.timed:
        source = replace(source, start=None, clock="unsynced")
        if settings.track:
            spot = None, nowhere("the time is unknown")
    window = source.window(excerpt, settings.calibration_db)
    start = source.time_at(excerpt.offset_s)
    occasion = Occasion(f"{key}/{excerpt.number}", start, source.clock, *spot, source.name)
    yield measure_window(window, occasion, tagger, settings)

"""Clips from other recorders' files."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from geoat_edge.audio.excerpts import Excerpt
from geoat_edge.audio.flags import input_flags
from geoat_edge.audio.sound_files import damage_in, read_excerpts
from geoat_edge.clips.sealing import ClipNote, compress, seal
from geoat_edge.core.errors import InputError
from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_edge.core.messages import Position, is_deaf
from geoat_edge.sources.folders import find_files
from geoat_edge.sources.recordings import RecordingSource, read_sources
from geoat_hub.fleet.keyring import Keyring
from geoat_hub.hub import Hub
from geoat_hub.review import classes, store
from geoat_hub.review.settings import ImportSettings


@dataclass
class Imported:
    windows: int = 0
    added: int = 0
    known: int = 0
    silent: int = 0
    problems: list[str] = field(default_factory=list)


def import_recordings(hub: Hub, paths: Sequence[Path], node: str, settings: ImportSettings) -> Imported:
    """No model hears them, so nothing is screened, and they do not count for accuracy."""
    tally, key = Imported(), Keyring(hub.folder).present().public
    files = find_files(paths, tally.problems.append)
    sources = list(read_sources(files, None, hub.calendar.zone, tally.problems.append))
    ends = np.cumsum([source.windows for source in sources], dtype=int)
    tally.windows = int(ends[-1]) if sources else 0
    drawn: dict[int, list[int]] = defaultdict(list)
    # Seeded, so that the same command adds nothing a second time.
    for number in sorted(random.Random(0).sample(range(tally.windows), min(settings.most, tally.windows))):
        at = int(np.searchsorted(ends, number, "right"))
        drawn[at].append(number - int(ends[at]) + sources[at].windows)
    if sources and not classes.numbered(hub):
        with hub.database.writing() as sql:
            classes.offer(sql, BUILT_IN_LABELS)
    given = settings.position and Position(lat=settings.position[0], lon=settings.position[1], source="fixed")
    for at, numbers in drawn.items():
        source = sources[at]
        try:
            for excerpt in _excerpts(source, numbers, settings.channel):
                name = hashlib.sha256(excerpt.samples.tobytes()).hexdigest()
                if damage := damage_in(excerpt):
                    tally.problems.append(f"{source.name}: {damage}")
                elif not len(excerpt.samples) or is_deaf(input_flags(excerpt.samples)):
                    tally.silent += 1
                elif store.is_known(hub, node, name):
                    tally.known += 1
                else:
                    note = ClipNote(
                        id=name,
                        why="imported",
                        about=f"{Path(source.name).name}, from {excerpt.offset_s:.0f} s"[-500:],
                        start=source.time_at(excerpt.offset_s),
                        position=given or source.position,
                    )
                    clip = compress(note, excerpt.samples, source.recording.rate)
                    store.keep(hub, node, clip.note, seal(clip, node, key))
                    tally.added += 1
        except InputError as error:
            tally.problems.append(str(error))
    return tally


def _excerpts(source: RecordingSource, numbers: list[int], channel: int | None) -> Iterator[Excerpt]:
    recording, wanted = source.recording, set(numbers)
    runs = [(number, number) for number in numbers] if recording.seeks_quickly else [(0, numbers[-1])]
    for first, last in runs:
        for excerpt in read_excerpts(recording, first, channel):
            if excerpt.number in wanted and excerpt.number <= last:
                yield excerpt
            if excerpt.number >= last:
                break

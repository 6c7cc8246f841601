"""Labelled sounds for the starter's fit, read from the trainer's CSV."""

import functools
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import soxr

from geoat_edge.core.errors import InputError
from geoat_edge.core.labels import BUILT_IN_LABELS, ROAD_VEHICLES
from geoat_edge.core.progress import progress_bar
from geoat_train.data.clips import UNSURE, Clip, refuse_if_any
from geoat_train.data.labels import folded
from geoat_train.data.spreadsheet import read_clips

RATE = 16_000
# SONYC-UST's coarse classes. One with several members says that at least one of them is there.
GROUPS = {
    "human-voice": ("Speech", "Shout or scream", "Laughter"),
    "alert-signal": ("Siren", "Vehicle horn", "Alarm"),
}
_SYNONYMS = {"engine": "Road traffic", "machinery-impact": "Construction", "powered-saw": "Construction"}
# The columns of a matrix of targets.
COLUMNS = (*BUILT_IN_LABELS, *GROUPS)
# What may be there as well, unless the row says that it is.
MAY_INCLUDE = GROUPS | {
    "Road traffic": ROAD_VEHICLES,
    "Music": ("Musical instrument", "Singing"),
}
# So seldom heard that they count as absent even from a set that does not cover them.
_RARE = (
    "Boat",
    "Waves",
    "Flowing water",
    "Tram",
    "Train",
    "Metro",
    "Explosion",
    "Bell",
    "Crickets",
    "Insects",
)
_SPELLINGS = {folded(name): name for name in COLUMNS} | _SYNONYMS

Item = TypeVar("Item")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sound:
    clip: Clip
    labels: frozenset[str]  # of COLUMNS; none for a sound outside the classes
    unsure: frozenset[str]
    site: str  # or the recording or the maker: sounds of one site are alike

    @property
    def samples(self) -> np.ndarray:
        return _decoded(self.clip.path, self.clip.window)


def read_sounds(table: Path, partly_labelled: bool = False) -> list[Sound]:
    """If `partly_labelled`, a class that the table never names is unknown in it, and not absent."""
    problems: list[str] = []
    clips = read_clips(table, None, problems)
    for clip in counting(clips, f"Reading {table.name}"):
        try:
            _decoded(clip.path, clip.window)
        except InputError as error:
            problems.append(str(error))
    refuse_if_any(problems or ([] if clips else [f"{table} lists no clips"]), table)
    names = {name for clip in clips for name in clip.labels | clip.unsure}
    if foreign := sorted(name for name in names if folded(name) not in _SPELLINGS):
        log.warning("%s: leaving out labels that the starter lacks: %s", table, ", ".join(foreign))
    unknown = frozenset(BUILT_IN_LABELS) - _widened(_known(names)) - set(_RARE)
    return [_sound(clip, unknown if partly_labelled else frozenset()) for clip in clips]


def targets(present: Iterable[str], unsure: Iterable[str]) -> np.ndarray:
    """1, 0 or UNSURE for each of COLUMNS. A group counts only where it is there: else its members do."""
    row = np.zeros(len(COLUMNS), np.int8)
    row[[COLUMNS.index(name) for name in (*unsure, *GROUPS)]] = UNSURE
    row[[COLUMNS.index(name) for name in present]] = 1
    return row


def counting(items: Sequence[Item], what: str) -> Iterator[Item]:
    with progress_bar() as progress:
        yield from progress.track(items, description=what)


def _sound(clip: Clip, unknown: frozenset[str]) -> Sound:
    labels, unsure = _known(clip.labels), _widened(_known(clip.unsure)) | unknown
    if vehicles := labels.intersection(ROAD_VEHICLES):
        labels |= {"Road traffic"}
    unsure |= _widened(labels - {"Road traffic"} if vehicles else labels)
    if unsure.intersection(ROAD_VEHICLES):
        unsure |= {"Road traffic"}
    return Sound(clip, labels, unsure - labels, clip.site or clip.id)


def _known(names: Iterable[str]) -> frozenset[str]:
    return frozenset(_SPELLINGS[key] for key in map(folded, names) if key in _SPELLINGS)


def _widened(names: frozenset[str]) -> frozenset[str]:
    return names.union(*(MAY_INCLUDE.get(name, ()) for name in names))


@functools.lru_cache(maxsize=2500)  # at most 1.6 GB
def _decoded(path: Path, window: int | None) -> np.ndarray:
    return soxr.resample(*Clip("", path, window).read(), RATE)

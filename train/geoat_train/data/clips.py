"""Labelled clips, described but not loaded."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from geoat_edge.audio.sound_files import describe, read_windows
from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import WINDOW_S
from geoat_edge.maps.osm_pairs import SquareRule

log = logging.getLogger(__name__)

# Recorders and codecs overshoot a little. Any longer, and a label might be of sound that is never heard.
MAX_CLIP_S = WINDOW_S + 1
UNSURE = -1  # in a matrix of targets: neither losses nor metrics count this cell


@dataclass(frozen=True)
class Clip:
    id: str
    path: Path
    window: int | None = None  # which 10 s of a longer file
    labels: frozenset[str] = frozenset()
    unsure: frozenset[str] = frozenset()
    pairs: Annotated[frozenset[str], Field(alias="tags")] = frozenset()  # runs store it under that name
    site: str | None = None
    position: tuple[float, float] | None = None
    chosen: bool = False  # for its scores, and so no fair sample
    # Filled in when the data set is checked.
    rate: int = 0
    digest: str = ""

    def read(self) -> tuple[np.ndarray, int]:
        """Mono samples, and their rate."""
        recording = describe(self.path)
        if self.window is None and recording.duration_s > MAX_CLIP_S:
            raise InputError(
                f"{self.path}: it lasts {recording.duration_s:.0f} s, and a model hears {WINDOW_S} s; "
                "cut it, or give offset_s to say which window the labels are for"
            )
        first = self.window or 0
        if first * WINDOW_S >= recording.duration_s:
            raise InputError(f"{self.path}: it ends before {first * WINDOW_S} s")
        windows = read_windows(recording, first)
        samples = next(windows)
        if len(samples) < WINDOW_S * recording.rate:
            next(windows, None)  # raises if the window is short because the file is damaged
            if "cut short" in (recording.defect or ""):
                raise InputError(
                    f"{self.path}: {recording.defect}, so its labels may be of sound that is lost"
                )
        return samples, recording.rate


@dataclass(frozen=True)
class Dataset:
    source: Path  # the metadata.json or CSV
    clips: list[Clip]
    labels: list[str]
    # Geo-ATBench's own rule, unless the pairs came from a map.
    square: SquareRule = field(default_factory=lambda: SquareRule(enclosing=False))


def targets_of(clips: Sequence[Clip], labels: Sequence[str]) -> np.ndarray:
    """(clips, labels) of 1, 0 and UNSURE."""
    rows = [
        [1 if label in clip.labels else UNSURE * (label in clip.unsure) for label in labels] for clip in clips
    ]
    return np.array(rows, dtype=np.float32).reshape(len(clips), len(labels))


def moved(clips: Sequence[Clip], audio_dir: Path | None) -> list[Clip]:
    """`audio_dir` stands for the folder that held `clips`, or for one above that."""
    if not (audio_dir and clips):
        return list(clips)
    paths = [clip.path.resolve() for clip in clips]
    common = Path(os.path.commonpath([path.parent for path in paths]))
    for before in (*reversed(common.parents), common):
        if any((audio_dir / path.relative_to(before)).is_file() for path in paths):
            break
    return [
        replace(clip, path=audio_dir / path.relative_to(before))
        for clip, path in zip(clips, paths, strict=True)
    ]


def refuse_if_any(problems: list[str], source: Path) -> None:
    if len(problems) == 1:
        raise InputError(problems[0])
    for problem in problems:
        log.warning(problem)
    if problems:
        raise InputError(f"{source} has {len(problems)} problems, listed above")

"""A sound file as it is described, and the blocks in which it is decoded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geoat_edge.audio.repair import Repair
from geoat_edge.core.errors import InputError

MIN_RATE, MAX_RATE = 1000, 768_000
LONGEST_PAUSE_S = 6 * 3600  # past this, it is the timestamp that is wrong


class Decoded(NamedTuple):
    """A block of a file's frames."""

    at: int  # frames since the recording began, those that were lost included
    frames: np.ndarray  # rows, with a column for each channel; float32, or int16 until `as_float`
    timed: bool = True  # False after a loss of unknown length


def as_float(frames: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """A copy in which full scale is 1. numpy scales 16 bits ten times faster than libsndfile."""
    out = np.empty(frames.shape, np.float32) if out is None else out
    out[:] = frames
    if frames.dtype == np.int16:
        out *= 1 / 32768
    return out


class Part(NamedTuple):
    """Frames that libsndfile reads as one file."""

    at: int
    frames: int
    repair: Repair | None = None


class Joined(NamedTuple):
    """Files that follow the first. When they were recorded is unknown."""

    at: int  # the first file's frames
    rate: int  # its decoder's
    offsets: tuple[int, ...]  # in bytes: where each begins, and where the last ends


@dataclass(frozen=True)
class Recording:
    """A sound file, described but not loaded."""

    path: Path
    rate: int
    channels: int
    frames: int
    parts: tuple[Part, ...] = ()  # none if FFmpeg reads it
    seeks_quickly: bool = False
    defect: str | None = None  # what is wrong with a file that can be read all the same
    has_true_length: bool = True
    # What its decoder found, by lower-case name.
    fields: Mapping[str, str] = field(default_factory=dict, hash=False)
    lead_s: float = 0  # from the start of a video to that of its sound
    ends_at: int | None = None  # in bytes, if another file follows
    joined: Joined | None = None

    @property
    def duration_s(self) -> float:
        return self.frames / self.rate


def check_rate(name: object, rate: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise InputError(f"{name}: its rate of {rate} Hz is outside {MIN_RATE} to {MAX_RATE} Hz")


def unfinished(held_s: float) -> str:
    return f"its header was never finished; it holds {held_s:.1f} s"


def cut_short(held_s: float, stated_s: float | None = None) -> str:
    return f"it is cut short: it holds {held_s:.1f} s" + (f" of {stated_s:.1f} s" if stated_s else "")

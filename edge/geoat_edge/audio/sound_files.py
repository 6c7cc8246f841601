"""Reading sound files, a window of one channel at a time."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from geoat_edge.audio import sndfile
from geoat_edge.audio.channels import missing_channel, usual_channel
from geoat_edge.audio.excerpts import Excerpt, cut_excerpts, is_sound
from geoat_edge.audio.metadata import time_expansion
from geoat_edge.audio.recording import Recording, as_float, check_rate
from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import WINDOW_S

_PROBES = 7
# A length that was measured by timestamps is this much off the count of samples: rounding, and drift.
_SLACK_S, _SLACK_SHARE = 0.25, 0.001


def describe(path: Path) -> Recording:
    with _readable(path):
        recording = sndfile.describe(path)
        if not recording or recording.ends_at:
            from geoat_edge.audio import ffmpeg

            recording = recording or ffmpeg.describe(path)
            if recording.ends_at:
                check_rate(path, recording.rate)
                recording = ffmpeg.with_joined(recording)
        if recording.parts and (factor := time_expansion(path, recording.rate)) != 1:
            recording = replace(recording, rate=round(recording.rate * factor))
    check_rate(path, recording.rate)
    return recording


def read_excerpts(recording: Recording, first: int = 0, channel: int | None = None) -> Iterator[Excerpt]:
    """From number `first` on. Each is the same whatever `first` is."""
    if lack := missing_channel(channel, recording.channels):
        raise InputError(f"{recording.path}: {lack}")
    rate, due, usual = recording.rate, recording.frames, channel
    with _readable(recording.path):
        start = first if recording.seeks_quickly else 0
        blocks = sndfile.read_blocks(recording, start * WINDOW_S * rate)
        if recording.joined or not recording.parts:
            from geoat_edge.audio import ffmpeg

            blocks = blocks if recording.parts else ffmpeg.read_blocks(recording)
            blocks = ffmpeg.and_joined(blocks, recording) if recording.joined else blocks
            due -= round(_SLACK_S * rate + _SLACK_SHARE * due)
        if not usual and recording.channels > 1 and recording.seeks_quickly and due > WINDOW_S * rate:
            usual = _usual_channel(recording, recording.path.stat().st_ctime_ns)
        excerpts = cut_excerpts(blocks, rate, start, due, channel, usual)
        for excerpt in itertools.islice(excerpts, first - start, None):
            is_past_join = recording.joined and (excerpt.number + 1) * WINDOW_S * rate > recording.joined.at
            yield replace(excerpt, cause=recording.defect) if is_past_join else excerpt


def read_windows(recording: Recording, first: int = 0, channel: int | None = None) -> Iterator[np.ndarray]:
    """Consecutive windows from number `first` on; the last may be short.

    A damaged file yields what came before the damage, and then raises.
    """
    for excerpt in read_excerpts(recording, first, channel):
        if len(excerpt.samples) and excerpt.timed and excerpt.offset_s == excerpt.number * WINDOW_S:
            yield excerpt.samples
        if defect := damage_in(excerpt):
            raise InputError(f"{recording.path}: {defect}")


def read_clip(path: Path) -> tuple[np.ndarray, int]:
    """The first window of a file, and its rate."""
    recording = describe(path)
    return next(read_windows(recording)), recording.rate


def damage_in(excerpt: Excerpt) -> str | None:
    if excerpt.damaged_at_s is None and excerpt.timed:
        return None
    at_s = excerpt.offset_s if excerpt.damaged_at_s is None else excerpt.damaged_at_s
    return excerpt.cause or f"it is damaged after {at_s:.0f} s"


@lru_cache(maxsize=1)
def _usual_channel(recording: Recording, _changed_ns: int) -> int:
    """Kept, since each piece of a recording asks."""
    return usual_channel(_probes(recording), recording.rate)


def _probes(recording: Recording) -> Iterator[np.ndarray]:
    """Seconds from all over the file."""
    for index in range(_PROBES):
        second = int(recording.duration_s * (index + 0.5) / _PROBES)
        for block in itertools.islice(sndfile.read_blocks(recording, second * recording.rate), 1):
            if is_sound(block.frames):
                yield as_float(block.frames[: recording.rate])


@contextlib.contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        if not path.is_file():
            raise InputError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None

"""Reading sound files, a window at a time, as mono."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from geoat_edge.audio.riff import RepairedWav, inspect_wav
from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import WINDOW_S

MIN_RATE, MAX_RATE = 1000, 768_000
# Full scale is 1. Far above it, a float file is damaged, and squares of its samples would overflow.
MAX_SAMPLE = 1e10
_UNKNOWN_LENGTH = 2**62
# An MP3 need not state its length, which the decoder then estimates from its size. Tags take some of that.
_MP3_SLACK = 0.02
_MP3_TAG_BYTES = 4096
# How libsndfile's log says that an AIFF, AU or W64 file states more bytes than it has.
_STATED_AND_HELD = re.compile(r"^ *(?:SSND|Data Size|riff) *: (\d+) \(should be (\d+)\)", re.MULTILINE)


class _Stream(soundfile.SoundFile):
    """soundfile seeks after each read of a seekable file, and a seek garbles a low-bitrate MP3."""

    def seekable(self) -> bool:
        return False

    def seeks_quickly(self) -> bool:
        return super().seekable() and self.format != "MP3"


@dataclass(frozen=True)
class Recording:
    """A sound file, described but not loaded."""

    path: Path
    rate: int
    frames: int
    seeks_quickly: bool = True
    defect: str | None = None  # what is wrong with a file that can be read all the same

    @property
    def duration_s(self) -> float:
        return self.frames / self.rate


def describe(path: Path) -> Recording:
    with _open(path) as (file, defect):
        if not MIN_RATE <= file.samplerate <= MAX_RATE:
            raise InputError(
                f"{path}: its rate of {file.samplerate} Hz is outside {MIN_RATE} to {MAX_RATE} Hz"
            )
        if not file.frames:
            raise InputError(f"{path}: it holds no samples")
        if file.frames > _UNKNOWN_LENGTH:
            raise InputError(f"{path}: its header gives no length; write it again with `flac` or `sox`")
        defect = defect or (_mp3_defect(path) if file.format == "MP3" else _logged_defect(file))
        return Recording(path, file.samplerate, file.frames, file.seeks_quickly(), defect)


def read_clip(path: Path) -> tuple[np.ndarray, int]:
    """The first window of a file, and its rate."""
    recording = describe(path)
    return next(read_windows(recording)), recording.rate


def read_windows(recording: Recording, first: int = 0) -> Iterator[np.ndarray]:
    """Consecutive windows from number `first` on; the last may be short.

    A file that breaks off yields what came before the break, and then raises.
    """
    size = WINDOW_S * recording.rate
    with _open(recording.path) as (file, _):
        for start in range(first * size, recording.frames, size):
            window, filled = np.empty(min(size, recording.frames - start), np.float32), 0
            try:
                if first and start == first * size:
                    file.seek(start)
                while filled < len(window):
                    second = _read_mono(file, min(recording.rate, len(window) - filled))
                    window[filled : filled + len(second)] = second
                    filled += len(second)
            except (soundfile.LibsndfileError, ValueError) as error:
                if filled:
                    yield window[:filled]
                if file.format == "MP3" and start + filled >= (1 - _MP3_SLACK) * recording.frames:
                    return
                cause = getattr(error, "error_string", error)
                at_s = (start + filled) / recording.rate
                raise InputError(f"{recording.path}: it is damaged after {at_s:.0f} s ({cause})") from None
            yield window


def _logged_defect(file: _Stream) -> str | None:
    sizes = _STATED_AND_HELD.search(file.extra_info)
    if (sizes and int(sizes[1]) > int(sizes[2])) or "lacks an end-of-stream bit" in file.extra_info:
        return f"it is cut short: it holds {file.frames / file.samplerate:.1f} s"
    return None


def _mp3_defect(path: Path) -> str | None:
    """The decoder stops at the length that it expects, which is too early in MP3s that were joined."""
    with (
        contextlib.suppress(soundfile.LibsndfileError),
        path.open("rb", buffering=0) as raw,
        _Stream(raw.fileno(), closefd=False) as file,
    ):
        file.seek(file.frames)
        if path.stat().st_size - raw.tell() > _MP3_SLACK * raw.tell() + _MP3_TAG_BYTES:
            return (
                f"its header understates its length, so only {file.frames / file.samplerate:.1f} s "
                "can be read; convert it with `ffmpeg`"
            )
    return None


def _read_mono(file: soundfile.SoundFile, frames: int) -> np.ndarray:
    block = file.read(frames, dtype="float32")
    if not len(block):
        raise ValueError("it ends before its header says")
    if not np.abs(block).max() < MAX_SAMPLE:
        raise ValueError("samples are infinite or not numbers")
    # A product is many times quicker than `mean` along so short an axis.
    return block if block.ndim == 1 else block @ np.full(file.channels, 1 / file.channels, np.float32)


@contextlib.contextmanager
def _open(path: Path) -> Iterator[tuple[_Stream, str | None]]:
    if not path.is_file():
        raise InputError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    with contextlib.ExitStack() as stack:
        try:
            wav = inspect_wav(path)
            repaired = stack.enter_context(RepairedWav(path, wav.repair)) if wav and wav.repair else None
            file = stack.enter_context(_Stream(repaired or os.fsencode(path)))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except (soundfile.LibsndfileError, TypeError) as error:  # soundfile wants a rate for a `.raw` name
            cause = "it is empty" if not path.stat().st_size else getattr(error, "error_string", "no header")
            raise InputError(f"{path}: not a readable sound file ({cause.rstrip('.')})") from None
        yield file, wav.defect if wav else None

"""The files that libsndfile reads truly. It seeks exactly, and needs no FFmpeg in memory."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import soundfile

from geoat_edge.audio.chunks import inspect_ending, is_joined_flac
from geoat_edge.audio.ogg import read_runs
from geoat_edge.audio.recording import (
    LONGEST_PAUSE_S,
    Decoded,
    Part,
    Recording,
    cut_short,
    unfinished,
)
from geoat_edge.audio.repair import Repair, RepairedFile
from geoat_edge.audio.riff import MAX_TRAILER_BYTES, inspect_wav
from geoat_edge.core.messages import WINDOW_S

_UNKNOWN_LENGTH = 2**62
_OPUS_GRANULES_A_SECOND = 48000
_MOST_SAMPLES_AT_ONCE = 1 << 20
_FLAC_LENGTH = slice(21, 26)  # but for its first four bits
# How libsndfile's log says that a W64 file states more bytes than it has.
_STATED_AND_HELD = re.compile(r"^ *riff *: (\d+) \(should be (\d+)\)", re.MULTILINE)


class _Stream(soundfile.SoundFile):
    """soundfile seeks after each read of a seekable file, which is slow in a compressed one."""

    def seekable(self) -> bool:
        return False

    def can_seek(self) -> bool:
        return bool(super().seekable())


def describe(path: Path) -> Recording | None:
    """None if libsndfile cannot read the file, or would misjudge its length."""
    with path.open("rb") as raw:
        head = raw.read(_FLAC_LENGTH.stop)
    # It estimates an MP3's length, and steps over damage in one without a word.
    if head.startswith((b"ID3", b"\xff")):
        return None
    wav, ending = inspect_wav(path), inspect_ending(path)
    repair = wav.repair if wav else ending.repair
    try:
        with _open(path, repair) as file:
            parts = (Part(0, file.frames, repair),)
            whole = Recording(path, file.samplerate, file.channels, file.frames, parts, file.can_seek())
            whole = replace(whole, fields={"comment": file.comment})
            if file.format == "OGG":
                return _describe_ogg(whole, is_opus=file.subtype == "OPUS")
            if file.format == "MP3" or not 0 < file.frames < _UNKNOWN_LENGTH:
                return None
            if file.format == "FLAC" and not _is_flac_length_true(whole, head):
                return None
            sizes = _STATED_AND_HELD.search(file.extra_info)
    except (soundfile.LibsndfileError, TypeError):  # soundfile wants a rate for a `.raw` name
        return None
    if ends_at := (wav or ending).ends_at:
        return replace(whole, ends_at=ends_at)
    if ending.is_cut or (sizes and int(sizes[1]) > int(sizes[2])):
        return replace(whole, defect=cut_short(whole.duration_s))
    if ending.repair:
        return replace(whole, defect=unfinished(whole.duration_s))
    return replace(whole, defect=wav.defect if wav else None)


def read_blocks(recording: Recording, start: int) -> Iterator[Decoded]:
    """From `start` or before, up to a window at a time. A second that cannot be read is left out."""
    rate = recording.rate
    by_window = recording.seeks_quickly and WINDOW_S * rate * recording.channels <= _MOST_SAMPLES_AT_ONCE
    for part in recording.parts:
        at, end = max(start if recording.seeks_quickly else 0, part.at), part.at + part.frames
        while at < end:
            size = rate
            with contextlib.suppress(soundfile.LibsndfileError), _open(recording.path, part.repair) as file:
                if at > part.at:
                    file.seek(at - part.at)
                kind = "int16" if file.subtype == "PCM_16" else "float32"
                if by_window and kind == "int16" and file.format != "FLAC":
                    size = WINDOW_S * rate
                while len(frames := file.read(min(size - at % size, end - at), kind, always_2d=True)):
                    yield Decoded(at, frames)
                    at += len(frames)
                break
            if size > rate:
                by_window = False  # to find the second that fails
            else:
                at = at - at % rate + rate if recording.seeks_quickly else end


def _is_flac_length_true(recording: Recording, head: bytes) -> bool:
    """Whether it starts at sample 0 and ends where it says, as seen when told of twice as many."""
    if is_joined_flac(recording.path):
        return False
    size = recording.path.stat().st_size
    length = int.from_bytes(head[_FLAC_LENGTH], "big") + recording.frames
    header = head[: _FLAC_LENGTH.start] + (length % 2**40).to_bytes(5, "big")
    with RepairedFile(recording.path, Repair(header, len(header))) as raw, _Stream(raw) as file:
        file.seek(recording.frames - 1)
        is_last = len(file.read(2)) == 1 and size - raw.tell() < MAX_TRAILER_BYTES
        file.seek(0)
        return is_last


def _describe_ogg(whole: Recording, is_opus: bool) -> Recording | None:
    runs = read_runs(whole.path)
    if not runs:
        return None
    parts: list[Part] = []
    end = granule = 0
    defect = None
    frames_a_granule = whole.rate / _OPUS_GRANULES_A_SECOND if is_opus else 1
    for number, run in enumerate(runs):
        is_all = len(runs) == 1 and not run.follows_loss and run.end == whole.path.stat().st_size
        repair = None if is_all else run.as_file()
        if number and run.headers is not runs[number - 1].headers:
            granule = 0
        with contextlib.suppress(soundfile.LibsndfileError), _open(whole.path, repair) as file:
            if (file.samplerate, file.channels) != (whole.rate, whole.channels):
                defect = f"its rate or channels change after {end / whole.rate:.0f} s; split it there"
                break
            if 0 < file.frames < _UNKNOWN_LENGTH:
                lost = round((run.granule - granule) * frames_a_granule) - file.frames
                if run.follows_loss and not -whole.rate < lost < LONGEST_PAUSE_S * whole.rate:
                    defect = f"it is damaged after {end / whole.rate:.0f} s"
                    break
                parts.append(Part(end + max(lost, 0) * run.follows_loss, file.frames, repair))
                end, granule = parts[-1].at + file.frames, run.granule
    if not parts:
        return None
    found = replace(whole, frames=end, parts=tuple(parts), defect=defect, has_true_length=not defect)
    return found if defect or runs[-1].is_finished else replace(found, defect=cut_short(found.duration_s))


@contextlib.contextmanager
def _open(path: Path, repair: Repair | None) -> Iterator[_Stream]:
    with contextlib.ExitStack() as stack:
        repaired = stack.enter_context(RepairedFile(path, repair)) if repair else None
        yield stack.enter_context(_Stream(repaired or os.fsencode(path)))

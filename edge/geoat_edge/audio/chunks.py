"""Whether AIFF, AU, CAF, W64 and MP4 files end where their headers say. `riff` does the same for WAV."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from geoat_edge.audio.repair import Repair
from geoat_edge.audio.riff import MAX_CHUNKS, MAX_TRAILER_BYTES

_OPENING = re.compile(rb"FORM....AIF|caff\x00\x01|\.snd", re.DOTALL)
_NAME = re.compile(rb"[ -~]{4}")
_MAX_HEADER_BYTES = 1 << 20
_FLAC_OPENING = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_SEARCH_BYTES = 1 << 20


class _Layout(NamedTuple):
    first_chunk: int
    size_bytes: int
    samples: bytes  # the chunk's name


_LAYOUTS = {b"FORM": _Layout(12, 4, b"SSND"), b"caff": _Layout(8, 8, b"data")}


class Ending(NamedTuple):
    ends_at: int | None = None  # if another file follows
    is_cut: bool = False
    repair: Repair | None = None  # states the samples that are there


def inspect_ending(path: Path) -> Ending:
    with path.open("rb") as file:
        head, end = file.read(12), file.seek(0, io.SEEK_END)
        if head.startswith(b".snd"):
            layout, size_at, body = _Layout(0, 4, b""), 8, int.from_bytes(head[4:8], "big")
        elif _OPENING.match(head):
            layout = _LAYOUTS[head[:4]]
            chunks = _chunks(file, layout.first_chunk, layout)
            size_at = next((at + 4 for name, at, _ in chunks if name == layout.samples), _MAX_HEADER_BYTES)
            body = size_at + layout.size_bytes
        elif head.startswith(b"riff"):
            file.seek(16)
            stated = int.from_bytes(file.read(8), "little")
            file.seek(min(stated, end))
            is_joined = stated > 0 and file.read(12) == head
            return Ending(ends_at=stated, repair=Repair(b"", 0, stated)) if is_joined else Ending()
        else:
            return Ending()
        if not size_at < body <= min(end, _MAX_HEADER_BYTES):
            return Ending()
        file.seek(0)
        header, width = file.read(body), layout.size_bytes
        size, unknown = int.from_bytes(header[size_at : size_at + width], "big"), 256**width - 1
        if size == unknown:
            return Ending()
        held = min(end - body, unknown).to_bytes(width, "big")
        repair = Repair(header[:size_at] + held + header[size_at + width :], body)
        if body + size > end:
            return Ending(is_cut=True, repair=repair)
        reached = body + size + size % 2 * head.startswith(b"FORM")
        # Samples can spell a name by chance, but hardly also a size that fits.
        for name, _, chunk_end in _chunks(file, reached, layout):
            if name == head[:4] or chunk_end > end:
                break
            reached = chunk_end
        file.seek(reached)
        rest = file.read(13)
        if found := _OPENING.match(rest) or _OPENING.match(rest, 1):  # libsndfile pads an odd CAF too
            return Ending(ends_at=reached + found.start(), repair=Repair(b"", 0, reached))
        has_more = reached - body - size <= 1 and end - reached > MAX_TRAILER_BYTES
        return Ending(repair=repair if has_more and not rest.startswith(b"ID3") else None)


def is_joined_flac(path: Path) -> bool:
    """Only a search tells: a seek finds the last sample in either of two files of one length."""
    with path.open("rb") as file:
        tail = file.read(8)[1:]
        while ahead := file.read(_SEARCH_BYTES):
            if _FLAC_OPENING.search(tail + ahead):
                return True
            tail = ahead[-7:]
    return False


def is_joined_mp4(path: Path) -> bool:
    """FFmpeg passes over a second index, and so over its sound, unless that comes in fragments."""
    names: list[bytes] = []
    at = 0
    with path.open("rb") as file:
        end = file.seek(0, io.SEEK_END)
        while at + 8 <= end and len(names) < MAX_CHUNKS:
            file.seek(at)
            header = file.read(16)
            size = int.from_bytes(header[:4], "big")
            names.append(header[4:8])
            at += (int.from_bytes(header[8:], "big") if size == 1 else size) or end
    return names.count(b"ftyp") > 1 and b"moof" not in names


def _chunks(file: BinaryIO, at: int, layout: _Layout) -> Iterator[tuple[bytes, int, int]]:
    """Each one's name, start and end."""
    for _ in range(MAX_CHUNKS):
        if at >= file.seek(0, io.SEEK_END):
            return
        file.seek(at)
        header = file.read(4 + layout.size_bytes)
        if not _NAME.match(header):
            return
        size = int.from_bytes(header[4:], "big")
        end = at + len(header) + size + size % 2 * (layout.samples == b"SSND")
        yield header[:4], at, end
        at = end

"""The layout of a WAV file: its metadata chunks, and whether its header tells the truth."""

import io
import re
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal

from geoat_edge.audio.recording import cut_short, unfinished
from geoat_edge.audio.repair import Repair

_METADATA = (b"LIST", b"bext", b"guan", b"wamd")
_MAX_METADATA_BYTES = 1 << 16
MAX_CHUNKS = 1000
_MAGICS = (b"RIFF", b"RIFX", b"RF64", b"BW64")
_OPENING = re.compile(b"(%b)....WAVE" % b"|".join(_MAGICS), re.DOTALL)
_CHUNK_NAME = re.compile(rb"[A-Za-z_][A-Za-z0-9_ ]{3}")
# What programs that write to a pipe put where a size belongs. It is also RF64's pointer to `ds64`.
_UNKNOWN_SIZE = 0xFFFFFFFF
STREAMED_SIZES = (_UNKNOWN_SIZE, 0x7FFFFFFF, 0x7FFFF000, 0x80000000)
# Less than this after the samples is padding or a stray tag, not sound that the header leaves out.
MAX_TRAILER_BYTES = 4096


@dataclass
class Wav:
    metadata: dict[bytes, bytes] = field(default_factory=dict)
    duration_s: float = 0  # as the header gives it
    defect: str | None = None
    repair: Repair | None = None
    ends_at: int | None = None  # if another WAV follows


def inspect_wav(path: Path) -> Wav | None:
    """None for any other format."""
    with path.open("rb") as file:
        header = file.read(12)
        if not _OPENING.match(header):
            return None
        order: Literal["big", "little"] = "big" if header[:4] == b"RIFX" else "little"
        wav, end, position, fmt, ds64 = Wav(), file.seek(0, io.SEEK_END), 12, b"", None
        for _ in range(MAX_CHUNKS):
            if not (chunk := _chunk_at(file, position, order)):
                break
            (name, size), body = chunk, position + 8
            if name in _MAGICS and file.read(4) == b"WAVE":
                wav.ends_at, wav.repair = position, wav.repair or Repair(b"", 0, position)
                break
            if name == b"fmt ":
                fmt = file.read(min(size, _MAX_METADATA_BYTES))
            elif name == b"ds64":
                ds64 = int.from_bytes(file.read(16)[8:], order)
            elif name in _METADATA:
                wav.metadata[name] = wav.metadata.get(name, b"") + file.read(min(size, _MAX_METADATA_BYTES))
            elif name == b"data":
                present, bytes_per_s = end - body, max(int.from_bytes(fmt[8:12], order), 1)
                if ds64 is not None and size == _UNKNOWN_SIZE:
                    size = ds64
                wav.duration_s = size / bytes_per_s
                held_s = present / bytes_per_s
                if size > present and size not in STREAMED_SIZES:
                    wav.defect = cut_short(held_s, wav.duration_s)
                elif _sound_follows(file, body + size, end, order, 0 if size == 0 else MAX_TRAILER_BYTES):
                    wav.defect = unfinished(held_s)
                    if present > _UNKNOWN_SIZE:
                        wav.defect = f"its header cannot count past 4 GB; it holds {held_s:.1f} s"
                    wav.repair = Repair(_header(fmt, present, order), body)
                    break
                if position % 2:  # libsndfile loses its place at an odd chunk without padding
                    wav.repair = Repair(_header(fmt, min(size, present), order), body)
            position = body + size
            # Not every writer pads an odd chunk as it should.
            if size % 2 and position < end and not _chunk_at(file, position, order):
                position += 1
            if position >= end:
                break
        return wav


def _header(fmt: bytes, size: int, order: Literal["big", "little"]) -> bytes:
    """RF64's, if the samples are too many for a plain one."""

    def opening(name: bytes, size: int) -> bytes:
        return name + min(size, _UNKNOWN_SIZE).to_bytes(4, order)

    chunks = opening(b"fmt ", len(fmt)) + fmt + bytes(len(fmt) % 2) + opening(b"data", size)
    magic = b"RIFX" if order == "big" else b"RIFF"
    if size >= _UNKNOWN_SIZE and order == "little":
        magic, chunks = (
            b"RF64",
            opening(b"ds64", 28) + struct.pack("<QQ12x", 40 + len(chunks) + size, size) + chunks,
        )
    return opening(magic, 4 + len(chunks) + size) + b"WAVE" + chunks


def _chunk_at(file: BinaryIO, position: int, order: Literal["big", "little"]) -> tuple[bytes, int] | None:
    file.seek(position)
    header = file.read(8)
    if len(header) < 8 or not _CHUNK_NAME.match(header):
        return None
    return header[:4], int.from_bytes(header[4:], order)


def _sound_follows(
    file: BinaryIO, position: int, end: int, order: Literal["big", "little"], slack: int
) -> bool:
    if end - position <= slack:
        return False
    for start in (position, position + 1):
        file.seek(start)
        if _OPENING.match(file.read(12)):
            return False
        chunk = _chunk_at(file, start, order)
        # Samples can spell a name by chance, but hardly also a size that fits.
        if chunk and (start + 8 + chunk[1] <= end or chunk[0] in _METADATA or chunk[0][:3] == b"ID3"):
            return False
    file.seek(position)
    return file.read(3) != b"ID3"

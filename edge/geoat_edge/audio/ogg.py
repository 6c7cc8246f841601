"""The unbroken runs of pages in an Ogg file.

Decoders step over damaged pages without a word, and so give all later sound too early a time.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from geoat_edge.audio.repair import Repair

_HEADER = struct.Struct("<4sBBqIIIB")
_FIRST, _LAST = 2, 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_SEARCH_BYTES = 1 << 16


class _Page(NamedTuple):
    at: int
    content: bytes
    flags: int
    granule: int  # samples up to its end; -1 if no packet ends in it
    serial: int
    number: int


@dataclass
class Run:
    headers: list[bytes]
    at: int
    end: int
    first_number: int
    granule: int = 0  # at its end
    follows_loss: bool = False  # otherwise it opens a stream
    is_finished: bool = False

    def as_file(self) -> Repair:
        """With its stream's headers, numbered so as to come just before it."""
        first = self.first_number - len(self.headers)
        pages = (_renumbered(page, first + index) for index, page in enumerate(self.headers))
        return Repair(b"".join(pages), self.at, self.end)


def read_runs(path: Path) -> list[Run]:
    runs: list[Run] = []
    headers: list[bytes] = []
    last: _Page | None = None
    with path.open("rb") as file:
        for page in _pages(file):
            has_sound = bool(runs) and runs[-1].headers is headers
            if page.flags & _FIRST and (not last or has_sound):
                headers, has_sound = [page.content], False
            elif not last or page.serial != last.serial:
                continue
            elif not has_sound and page.granule <= 0:
                headers.append(page.content)
            else:
                is_next = page.number == last.number + 1
                if not (has_sound and is_next):
                    # A capture of a broadcast starts at any number, but right after its headers.
                    is_loss = not is_next and (has_sound or page.at > last.at + len(last.content))
                    runs.append(Run(headers, page.at, page.at, page.number, follows_loss=is_loss))
                run = runs[-1]
                run.end, run.granule = page.at + len(page.content), max(run.granule, page.granule)
                run.is_finished = bool(page.flags & _LAST)
            last = page
    return runs


def _pages(file: BinaryIO) -> Iterator[_Page]:
    at = 0
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        magic, _, flags, granule, serial, number, _, segments = _HEADER.unpack(header)
        if magic == b"OggS":
            sizes = file.read(segments)
            content = header + sizes + file.read(sum(sizes))
            if _checksum(content) == header[22:26]:
                yield _Page(at, content, flags, granule, serial, number)
                at += len(content)
                continue
        file.seek(at + 1)
        while (found := (ahead := file.read(_SEARCH_BYTES)).find(b"OggS")) < 0:
            if len(ahead) < _SEARCH_BYTES:
                return
            file.seek(-3, io.SEEK_CUR)
        at = file.seek(found - len(ahead), io.SEEK_CUR)


def _checksum(page: bytes) -> bytes:
    """Ogg's CRC is zlib's with every bit mirrored, and no inversion."""
    mirrored = (page[:22] + bytes(4) + page[26:]).translate(_MIRRORED)
    return (zlib.crc32(mirrored, 0xFFFFFFFF) ^ 0xFFFFFFFF).to_bytes(4, "big").translate(_MIRRORED)


def _renumbered(page: bytes, number: int) -> bytes:
    page = page[:18] + (number % 2**32).to_bytes(4, "little") + page[22:]
    return page[:22] + _checksum(page) + page[26:]

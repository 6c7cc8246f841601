"""Reading an outbox that SQLite refuses, page by page, as sqlite.org/fileformat.html lays them out.

SQLite reaches a row only through the file's header and the pages above the row, so one bad block there
would cost every message. Its own `.recover` is not in Python's module.
"""

import contextlib
import json
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from geoat_edge.mqtt.checksum import is_intact
from geoat_edge.mqtt.priority import Priority, priority_of

PAGE_BYTES = 1024
TABLE_LEAF = b"\x0d"
LOG_HEADER_BYTES, FRAME_HEADER_BYTES = 32, 24
NUMBER_BYTES, FLOAT, ONE = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0), 7, 9  # by serial type
TOPIC = re.compile(r"geoat(/[^/+#\x00-\x1f]+){2,}")
UNREADABLE = OSError, ValueError, IndexError, struct.error


def readable_messages(path: Path, log: Path) -> Iterator[tuple[str, bytes]]:
    """The topic and payload of each whole message, oldest first. Some may have been sent before."""
    with path.open("rb", buffering=0) as file, contextlib.ExitStack() as stack:
        pages = _Pages(file, stack.enter_context(log.open("rb", buffering=0)) if log.exists() else None)
        # Only where they are: a full outbox is larger than a node's memory.
        places = sorted(
            (row, number, start) for number in pages.in_use() for row, start in _cells(pages[number])
        )
        last = None
        for _, number, start in places:
            with contextlib.suppress(*UNREADABLE):
                if (message := _message(_row(pages, pages[number], start))) != last:
                    yield (last := message)


class _Pages:
    """By number, from 1. The write-ahead log holds the newest version of some."""

    def __init__(self, file: BinaryIO, log: BinaryIO | None) -> None:
        self._file, self._count = file, file.seek(0, 2) // PAGE_BYTES
        self._in_log = {number: (log, start) for number, start in _frames(log)} if log else {}

    def __getitem__(self, number: int) -> bytes:
        return _read(*self._in_log.get(number, (self._file, (number - 1) * PAGE_BYTES)), PAGE_BYTES)

    def in_use(self) -> set[int]:
        """Free pages still hold messages that were delivered long ago."""
        numbers = {*range(2, self._count + 1), *self._in_log}
        with contextlib.suppress(struct.error):
            header = self[1]
            (trunk,) = struct.unpack_from(">I", header, 32) if header.startswith(b"SQLite format 3") else (0,)
            while trunk in numbers:
                numbers.remove(trunk)
                trunk, count = struct.unpack_from(">II", page := self[trunk])
                numbers.difference_update(struct.unpack_from(f">{count}I", page, 8))
        return numbers


def _read(file: BinaryIO, start: int, size: int) -> bytes:
    try:
        file.seek(start)
        return file.read(size)
    except (OSError, ValueError):  # a bad block, or a page number that is none
        return b""


def _frames(log: BinaryIO) -> Iterator[tuple[int, int]]:
    """Frames with another salt than the log's header are left from before its last checkpoint."""
    salt = _read(log, 16, 8)
    for start in range(LOG_HEADER_BYTES, log.seek(0, 2), FRAME_HEADER_BYTES + PAGE_BYTES):
        if (header := _read(log, start, FRAME_HEADER_BYTES))[8:16] == salt:
            yield int.from_bytes(header[:4], "big"), start + FRAME_HEADER_BYTES


def _cells(page: bytes) -> Iterator[tuple[int, int]]:
    """The row id and the start of each."""
    if page.startswith(TABLE_LEAF):
        with contextlib.suppress(*UNREADABLE):
            (count,) = struct.unpack_from(">H", page, 3)
            for start in struct.unpack_from(f">{count}H", page, 8):
                yield _varint(page, _varint(page, start)[1])[0], start


def _row(pages: _Pages, page: bytes, start: int) -> bytes:
    size, start = _varint(page, start)
    _, start = _varint(page, start)
    most_here, least_here = PAGE_BYTES - 35, (PAGE_BYTES - 12) * 32 // 255 - 23
    here = size if size <= most_here else least_here + (size - least_here) % (PAGE_BYTES - 4)
    here = here if here <= most_here else least_here
    row, link, seen = bytearray(page[start : start + here]), page[start + here : start + here + 4], set()
    while len(row) < size:
        if link in seen or not (overflow := pages[int.from_bytes(link, "big")]):
            raise ValueError("the row's chain of pages is broken")
        seen.add(link)
        row += overflow[4:]
        link = overflow[:4]
    return bytes(row[:size])


def _message(row: bytes) -> tuple[str, bytes]:
    _, running_s, name, payload, *stored = _columns(row)
    if not (
        isinstance(name, bytes) and isinstance(payload, bytes) and TOPIC.fullmatch(topic := name.decode())
    ):
        raise ValueError("not a message")
    if not is_intact(running_s, name, payload, stored[0] if stored else None):
        raise ValueError("it fails its checksum")
    if priority_of(topic) != Priority.BULK:
        json.loads(payload.decode())
    return topic, payload


def _columns(row: bytes) -> list[bytes | float]:
    """Text comes as bytes, and NULL as 0."""
    at, position = _varint(row, 0)
    header_end, columns = at, list[bytes | float]()
    while position < header_end:
        kind, position = _varint(row, position)
        size = (kind - 12) // 2 if kind >= 12 else NUMBER_BYTES[kind]
        content, at = row[at : at + size], at + size
        if kind == FLOAT:
            columns += struct.unpack(">d", content)
        else:
            columns.append(
                content if kind >= 12 else int.from_bytes(content, "big", signed=True) + (kind == ONE)
            )
    if at != len(row):
        raise ValueError("the row's columns do not fill it")
    return columns


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index in range(position, position + 8):
        value = value << 7 | data[index] & 0x7F
        if data[index] < 0x80:
            return value, index + 1
    raise ValueError("larger than any size or row id")

"""A record file as blocks of whole lines that DuckDB can read without losing a neighbour of a damaged one."""

import csv
import gzip
import re
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

from geoat_edge.core.errors import InputError
from geoat_edge.core.tables import HEADER_LINES, find_header

_BLOCK = 16 << 20
_MAX_LINE = 1 << 20
_CONTROLS = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_BOM = b"\xef\xbb\xbf"


@dataclass
class Damage:
    """Lines that look like records and could not be read."""

    lines: int = 0
    first: str = ""

    def note(self, reason: str, lines: int = 1) -> None:
        self.lines += lines
        self.first = self.first or reason


@dataclass(frozen=True)
class Header:
    delimiter: str
    titles: list[str]
    columns: list[str]


@dataclass(frozen=True)
class Block:
    """Rows under `header`, or JSON Lines if there is none. A damaged line is left empty."""

    text: bytes
    first_line: int
    lines: int
    header: Header | None

    def line_of(self, row: int) -> int:
        """Rows count from 1, and leave out empty lines."""
        filled = [at for at, line in enumerate(self.text.split(b"\n")) if line.strip(b"\r")]
        return self.first_line + filled[min(row, len(filled)) - 1]


def blocks(path: Path, damage: Damage) -> Iterator[Block]:
    """The path `-` is stdin."""
    header, number, is_table = None, 1, None
    for text in _whole_lines(path, damage):
        if is_table is None:
            if text.startswith((b"\xff\xfe", b"\xfe\xff")) or re.match(rb"\0?([^\0]\0){4}", text):
                raise _not_utf8(path)
            opening = text[: _MAX_LINE * 2].split(b"\n")[:HEADER_LINES]
            is_table = any(map(_header, opening))
        text = _without_junk(text, is_table, path, number, damage)
        for heading, body in _sections(text) if is_table else [(None, text)]:
            if heading:
                header, number = heading, number + 1
            if header and b'"' in body:
                body = _with_sound_quotes(body, header, path, number, damage)
            lines = body.count(b"\n")
            if header or not is_table:
                yield Block(body, number, lines, header)
            number += lines


def _not_utf8(path: Path) -> InputError:
    return InputError(f"{path} is not UTF-8 text; give JSON Lines or CSV, saved as UTF-8")


def _whole_lines(path: Path, damage: Damage) -> Iterator[bytes]:
    rest = b""
    try:
        with open(sys.stdin.fileno() if str(path) == "-" else path, "rb") as file:  # noqa: PTH123
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            for read in _pieces(stream, path, damage):
                if b"\n" not in read:
                    read = read.replace(b"\r", b"\n")
                end = read.rfind(b"\n") + 1
                if end:
                    yield rest + memoryview(read)[:end]
                # A power cut leaves any number of NULs.
                rest = re.sub(b"\0+", b"\0", read[end:] if end else rest + read)
                if len(rest) > _MAX_LINE:
                    raise InputError(f"{path} has a line of over 1 MB; give one record a line")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    if rest:
        yield rest + b"\n"


def _pieces(stream: BufferedIOBase, path: Path, damage: Damage) -> Iterator[bytes]:
    """What comes before a break in a compressed file is kept."""
    parts, size = [], 0
    try:
        while part := stream.read1(_BLOCK):
            parts.append(part)
            if (size := size + len(part)) >= _BLOCK:
                yield b"".join(parts)
                parts, size = [], 0
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        damage.note(f"{path} breaks off: {error}")
    yield b"".join(parts)


def _is_utf8(text: bytes) -> bool:
    try:
        return text.isascii() or bool(text.decode())
    except UnicodeError:
        return False


def _without_junk(text: bytes, is_table: bool, path: Path, first: int, damage: Damage) -> bytes:
    if b"\r" in text and not is_table:
        text = text.replace(b"\r", b"")
    if b"\0" not in text and b"\x01" not in text and _is_utf8(text):
        return text
    lines = text.split(b"\n")
    for at, line in enumerate(lines):
        if (has_controls := _CONTROLS.search(line)) or not _is_utf8(line):
            if is_table and not has_controls and b"dB" in line:  # a row, in another encoding
                raise _not_utf8(path)
            damage.note(f"{path}, line {first + at}: it is not text")
            # What was written after the NULs is a whole line.
            after = line.rpartition(b"\0")[2]
            lines[at] = after if _is_utf8(after) and not _CONTROLS.search(after) else b""
    return b"\n".join(lines)


def _header(line: bytes) -> Header | None:
    if b"{" in line[:200] or len(line) > 100_000:
        return None
    text = line.removeprefix(_BOM).decode(errors="replace")
    found = find_header([text], ["duration_s"]) or find_header([text], ["id", "node"])
    if found is None:
        return None
    titles = [title.strip() for title in next(csv.reader([text], delimiter=found.delimiter))]
    return Header(found.delimiter, titles, found.columns)


def _sections(text: bytes) -> Iterator[tuple[Header | None, bytes]]:
    """Files that were joined each bring a heading, and need not have the same columns."""
    heading, start, searched = None, 0, 0
    # Most blocks have no heading, and the search for one that ignores case is slow.
    if b"uration" in text or re.search(b"(?i)node|duration", text[:20_000]):
        lowered = text.lower()
        last = max(lowered.rfind(b"duration"), lowered.rfind(b"node", 0, 20_000))
        for found in re.compile(b"duration|node").finditer(lowered, 0, last + len("duration")):
            if found.start() < searched:
                continue
            begins, searched = text.rfind(b"\n", 0, found.start()) + 1, text.index(b"\n", found.end()) + 1
            if header := _header(text[begins:searched]):
                yield heading, text[start:begins]
                heading, start = header, searched
    yield heading, text[start:]


def _with_sound_quotes(text: bytes, header: Header, path: Path, first: int, damage: Damage) -> bytes:
    """A stray quote would join every line up to the next one."""
    delimiter = re.escape(header.delimiter).encode()
    cell = rb'(?: *"(?:[^"]|"")*" *|[^"' + delimiter + rb"]*)"
    is_sound = re.compile(rb"%s(?:%s%s)*\r?" % (cell, delimiter, cell)).fullmatch

    def is_whole(line: bytes) -> bool:
        try:
            return len(next(csv.reader([line.decode()], delimiter=header.delimiter))) == len(header.columns)
        except csv.Error:
            return False

    lines = text.split(b"\n")
    for at, line in enumerate(lines):
        if b'"' not in line or is_sound(line):
            continue
        joined = line.rstrip(b"\r") + b" " + lines[at + 1]
        if is_sound(joined) and is_whole(joined) and not is_whole(lines[at + 1].replace(b'"', b"")):
            lines[at : at + 2] = joined, b""  # a cell with a line break
        elif is_whole(bare := line.replace(b'"', b"")):
            lines[at] = bare
        else:
            damage.note(f"{path}, line {first + at}: it has a stray quote")
            lines[at] = b""
    return b"\n".join(lines)

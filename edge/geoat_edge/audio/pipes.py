"""Sound that arrives through a pipe: read once, of unknown length, and cut as it comes."""

import contextlib
import io
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from geoat_edge.audio.channels import missing_channel
from geoat_edge.audio.excerpts import Excerpt, cut_excerpts
from geoat_edge.audio.joins import OPENING
from geoat_edge.audio.recording import Decoded, Recording, check_rate
from geoat_edge.audio.riff import STREAMED_SIZES
from geoat_edge.core.errors import InputError, UsageError

if TYPE_CHECKING:
    from geoat_edge.audio.ffmpeg import Decoder

STDIN = Path("-")
_HEAD_BYTES = 4096
_MOST_UNUSED_BYTES = 1 << 24
# Programs that cannot know a WAV's length state none, or one of about 2 or 4 GB.
_STREAMED_FROM = min(STREAMED_SIZES) - 4096


def is_pipe(path: Path) -> bool:
    return path == STDIN or path.is_fifo()


class _Arriving:
    """Gives what has come, where a buffered file would wait for as much as was asked."""

    def __init__(self, file: io.FileIO) -> None:
        self._file, self.head = file, b""
        self._used = self._given = 0
        self.unused = bytearray()
        """What the decoder has taken, past its last packet."""
        while len(self.head) < _HEAD_BYTES and (more := self._file.read(_HEAD_BYTES)):
            self.head += more

    def read(self, size: int) -> bytes:
        part, self.head = self.head[:size], self.head[size:]
        part = part or self._file.read(size)
        if len(self.unused) < _MOST_UNUSED_BYTES and self._used + len(self.unused) == self._given:
            self.unused += part
        self._given += len(part)
        return part

    def used_up_to(self, offset: int) -> None:
        del self.unused[: offset - self._used]
        self._used = offset


@contextlib.contextmanager
def open_pipe(path: Path, channel: int | None) -> Iterator[tuple[Recording, Iterator[Excerpt]]]:
    """A recording whose length is given as 0, and its excerpts."""
    from geoat_edge.audio.ffmpeg import Decoder

    name = "standard input" if path == STDIN else path
    with io.FileIO(0, closefd=False) if path == STDIN else io.FileIO(path) as file:
        if file.isatty():
            raise UsageError("`replay -` reads a pipe, as in `ffmpeg -i FILE -f wav - | geoat-edge replay -`")
        pipe = _Arriving(file)
        if not pipe.head:
            raise InputError(f"{name}: it is empty")
        options = {"ignore_length": "1"} if _is_endless_wav(pipe.head) else {}
        with contextlib.closing(Decoder(pipe, name, analyzeduration="1000000", **options)) as decoder:
            check_rate(name, decoder.rate)
            if lack := missing_channel(channel, decoder.channels):
                raise InputError(f"{name}: {lack}")
            recording = Recording(path, decoder.rate, decoder.channels, 0)
            with _ending_on_signals(file):
                yield recording, _excerpts(pipe, decoder, channel)


def _excerpts(pipe: _Arriving, decoder: "Decoder", channel: int | None) -> Iterator[Excerpt]:
    """A last, empty one tells of a joined file that the decoder has passed over."""

    def blocks() -> Iterator[Decoded]:
        for block in decoder.blocks():
            pipe.used_up_to(decoder.reached)
            yield block

    for last in cut_excerpts(blocks(), decoder.rate, 0, 0, channel, channel):
        yield last
    if decoder.may_stop_early and OPENING.search(pipe.unused):
        end_s = last.offset_s + len(last.samples) / decoder.rate
        cause = f"another file is joined to it after {end_s:.1f} s, and is not read; replay files, not a pipe"
        yield Excerpt(last.number + 1, end_s, last.samples[:0], True, end_s, cause)


@contextlib.contextmanager
def _ending_on_signals(file: io.FileIO) -> Iterator[None]:
    """A pipe cannot be read again, so the first Ctrl-C ends its sound and lets the job finish."""

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def end(*_: object) -> None:
        restore()
        with io.FileIO(os.devnull) as nothing:
            os.dup2(nothing.fileno(), file.fileno())

    before = {number: signal.signal(number, end) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        restore()


def _is_endless_wav(head: bytes) -> bool:
    size = int.from_bytes(head.partition(b"data")[2][:4], "little")
    return head[8:12] == b"WAVE" and not 0 < size < _STREAMED_FROM

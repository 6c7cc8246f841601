"""Every other file, and pipes, through PyAV. It is imported only for these, since it costs 20 MB."""

import contextlib
import io
import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import av
import numpy as np

from geoat_edge.audio.chunks import is_joined_mp4
from geoat_edge.audio.joins import openings
from geoat_edge.audio.recording import LONGEST_PAUSE_S, Decoded, Joined, Recording, cut_short
from geoat_edge.audio.repair import Repair, RepairedFile
from geoat_edge.core.errors import InputError

# Formats that hold their own sound. A playlist or script could name a URL or another file.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,nut,ogg,tta,w64,wav,wv"
)
# Timestamps wobble by less than the first, but after an error any step over the second is a loss.
_JITTER_S, _ROUNDING_S = 0.2, 0.002
_LONGEST_SHORTFALL_S = 1
_LAST_PACKETS = 8
_MOST_ERRORS_IN_A_ROW = 10_000  # a demuxer looks for its place again in steps of about 64 kB
# The releases for Python 3.10 refuse a title that is not UTF-8 unless told otherwise.
_ANY_TITLE: dict[str, Any] = (
    {"metadata_errors": "replace"} if "metadata_errors" in (av.open.__doc__ or "") else {}
)
# FFmpeg counts the packets that it finds in these, so the length of a damaged stretch is unknown.
_WITHOUT_TIMESTAMPS = ("mp3", "aac")
_STOP_AT_A_JOIN = ("mov", "wv", "tta", "asf", "flv", "caf", "wav", "w64", "aiff")
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")


class _Packet(NamedTuple):
    content: Any
    shift_s: float  # what mends its timestamp
    timed: bool


class Decoder:
    """The first sound in a file that is already open. FFmpeg can open nothing else."""

    def __init__(self, file: Any, name: object, **options: str) -> None:
        def refuse(*_: object) -> NoReturn:
            raise InputError(f"{name}: it refers to another file")

        options |= {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
        try:
            self._container: Any = av.open(file, "r", container_options=options, io_open=refuse, **_ANY_TITLE)
        except (av.FFmpegError, ValueError):
            raise InputError(f"{name}: not a readable sound file ({_why_unreadable(file)})") from None
        streams = [stream for stream in self._container.streams.audio if stream.codec_context]
        if not streams:
            self.close()
            raise InputError(f"{name}: it has no sound that can be decoded")
        self._stream, self._format = streams[0], self._container.format.name
        for stream in self._container.streams:
            if stream.index != self._stream.index:
                stream.discard = av.stream.Discard.all
        if self._format in ("flac", "tta"):
            self._stream.codec_context.options = {"err_detect": "crccheck+explode"}
        self.may_stop_early = self._format.startswith(_STOP_AT_A_JOIN)
        self.reached = 0
        """In bytes, the end of the last packet before any error. After one, it may stray past a join."""
        self._packets = self._demux()
        self._frames = self._decode(self._packets)
        self._first = list(itertools.islice(self._frames, 1))
        if not self._first:
            self.close()
            raise InputError(f"{name}: it holds no samples")
        frame, start_s, *_ = self._first[0]
        self._start_s: float = start_s
        self.rate: int = frame.sample_rate
        self.channels: int = frame.layout.nb_channels

    def close(self) -> None:
        self._container.close()

    def blocks(self) -> Iterator[Decoded]:
        at, end_s = 0, self._start_s
        form, converter = None, av.AudioResampler()
        for frame, start_s, timed, after_error in itertools.chain(self._first, self._frames):
            if start_s - end_s > (_ROUNDING_S if after_error else _JITTER_S):
                at = max(at, round((start_s - self._start_s) * self.rate))
            end_s = start_s + frame.samples / frame.sample_rate
            if form != (form := (frame.format.name, frame.layout.nb_channels, frame.sample_rate)):
                converter = av.AudioResampler("flt", rate=self.rate)
            frame.pts = None
            for converted in converter.resample(frame):
                frames = converted.to_ndarray().reshape(converted.samples, -1)
                if frames.shape[1] != self.channels:
                    frames = frames[:, np.arange(self.channels) % frames.shape[1]]
                yield Decoded(at, frames, timed)
                at += len(frames)

    def describe(self, path: Path) -> Recording:
        """Measures the length by reading every packet, and decoding the first and the last few."""
        # Only the decoder notices a piece that is missing from bare AAC.
        last = deque(() if self._format == "aac" else self._packets, _LAST_PACKETS)
        frames = [*self._first, *deque(self._frames, 1), *self._decode(iter(last))]
        frame, start_s, timed, _ = frames[-1]
        end_s = start_s + frame.samples / frame.sample_rate
        held_s = end_s - self._start_s
        stated_s = self._stated_s()
        # Only the very last frame of a FLAC stream is short, so there it is the header that is wrong.
        is_whole = self._format == "flac" and frame.samples < frames[0][0].samples
        is_cut = stated_s - (end_s if self._format == "flac" else held_s) > _LONGEST_SHORTFALL_S
        fields = {**self._stream.metadata, **self._container.metadata}
        return Recording(
            path,
            self.rate,
            self.channels,
            round(held_s * self.rate),
            defect=cut_short(held_s, stated_s) if is_cut and not is_whole else None,
            has_true_length=last[0].timed if last else timed,
            fields={key.lower(): value for key, value in fields.items()},
            lead_s=max(self._start_s - (self._container.start_time or 0) / av.time_base, 0)
            if self._container.streams.video
            else 0,
        )

    def next_file(self, path: Path) -> int | None:
        """After `describe`: where a joined file begins that was not read."""
        if not self.may_stop_early or (self._format.startswith("mov") and not is_joined_mp4(path)):
            return None
        return next(openings(path, self.reached), None)

    def _stated_s(self) -> float:
        """0 where the length is FFmpeg's guess from the bit rate, or may be that of a video."""
        stream = self._stream
        stated_s = float((stream.duration or 0) * stream.time_base)
        if self._format == "matroska,webm" and len(self._container.streams) == 1:
            return float((self._container.duration or 0) / av.time_base - self._start_s)
        # An MP3's start is trimmed only by the header that also states its length.
        if self._format == "mp3" and stream.start_time:
            # FFmpeg guesses again if the file is larger than that header says.
            return (
                stated_s if stated_s * (stream.codec_context.bit_rate or 0) / 8 > self._container.size else 0
            )
        return stated_s if self._format.startswith(("mov", "flac", "caf", "wv")) else 0

    def _demux(self) -> Iterator[_Packet]:
        unit_s = float(self._stream.time_base)
        shift_s, timed, errors = 0.0, True, 0
        previous, has_failed = None, False
        while errors < _MOST_ERRORS_IN_A_ROW:
            try:
                for packet in self._container.demux(self._stream):
                    if packet.size:
                        errors = 0
                        if not has_failed:
                            self.reached = max(self.reached, (packet.pos or 0) + packet.size)
                        if previous is not None and packet.pts is not None:
                            step_s = (packet.pts - previous.pts) * unit_s
                            if not -_JITTER_S < step_s < LONGEST_PAUSE_S:
                                shift_s, timed = shift_s + (previous.duration or 0) * unit_s - step_s, False
                        timed = timed and not self._is_junk(packet)
                        previous = previous if packet.pts is None else packet
                    yield _Packet(packet, shift_s, timed)
                return
            except av.FFmpegError:
                errors, has_failed = errors + 1, True

    def _is_junk(self, packet: Any) -> bool:
        if self._format not in _WITHOUT_TIMESTAMPS:
            return False
        head = bytes(memoryview(packet)[:8])
        return not (head[:1] == b"\xff" and head[1:2] >= b"\xe0") and not head.startswith(_TAGS)

    def _decode(self, packets: Iterator[_Packet]) -> Iterator[tuple[Any, float, bool, bool]]:
        """Each frame, its start in seconds, whether that is true, and whether an error came before it."""
        end_s, after_error, is_counted_truly = 0.0, False, True
        for packet, shift_s, timed in packets:
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                after_error = not bytes(packet).startswith(_TAGS)  # as where two MP3s were joined
                is_counted_truly &= self._format != "aac"
                continue
            for frame in frames:
                start_s = end_s if frame.time is None else frame.time + shift_s
                end_s = start_s + frame.samples / frame.sample_rate
                yield frame, start_s, timed and is_counted_truly, after_error
                after_error = False


def describe(path: Path) -> Recording:
    with _open(path) as decoder:
        whole = decoder.describe(path)
        if not (ends_at := decoder.next_file(path)):
            return whole
    with _open(path, 0, ends_at) as decoder:  # or tags at the very end would count as the first file's
        return replace(decoder.describe(path), ends_at=ends_at)


def with_joined(first: Recording) -> Recording:
    """Takes in the files that follow it, at its rate."""
    assert first.ends_at
    path, held_s = first.path, 0.0
    offsets = tuple(sorted({first.ends_at, *openings(path, first.ends_at), path.stat().st_size}))
    unreadable = 0
    for span in itertools.pairwise(offsets):
        try:
            with _open(path, *span) as decoder:
                held_s += decoder.describe(path).duration_s
        except InputError:
            unreadable += 1
    defect = (
        f"another file is joined to it after {first.duration_s:.1f} s, so the time of the rest is unknown"
    )
    return replace(
        first,
        frames=first.frames + round(held_s * first.rate),
        joined=Joined(first.frames, first.rate, offsets),
        defect=defect + (f"; {unreadable} of the joined files cannot be read" if unreadable else ""),
        has_true_length=False,
        seeks_quickly=False,
    )


def read_blocks(recording: Recording) -> Iterator[Decoded]:
    with _open(recording.path, 0, recording.ends_at) as decoder:
        yield from decoder.blocks()


def and_joined(first: Iterator[Decoded], recording: Recording) -> Iterator[Decoded]:
    """The first file's blocks, and then those of the others without a pause."""
    assert recording.joined
    at = 0
    for block in first:
        at = block.at + len(block.frames)
        yield block
    for span in itertools.pairwise(recording.joined.offsets):
        with contextlib.suppress(InputError), _open(recording.path, *span) as decoder:
            decoder.rate, decoder.channels, start = recording.joined.rate, recording.channels, at
            for block in decoder.blocks():
                at = start + block.at + len(block.frames)
                yield Decoded(start + block.at, block.frames, timed=False)


class _File(io.FileIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            return super().seek(offset, whence)
        except OSError:  # a damaged file may point anywhere
            return -1


@contextlib.contextmanager
def _open(path: Path, start: int = 0, end: int | None = None) -> Iterator[Decoder]:
    with RepairedFile(path, Repair(b"", start, end)) if end else _File(path) as file:
        file.name = "sound"  # so that FFmpeg judges it by what it holds
        with contextlib.closing(Decoder(file, path)) as decoder:
            yield decoder


def _why_unreadable(file: object) -> str:
    if not isinstance(file, _File):
        return "pipe WAV, FLAC, Ogg or another format that has a header and needs no seeking"
    file.seek(0)
    head = file.read(8)
    if head.endswith(b"ftyp"):
        return "its index is damaged or missing, as when a recording was never finished"
    return "its format is unknown" if head else "it is empty"

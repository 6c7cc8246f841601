"""Opens a track, whatever its name, compression and encoding, and reads it as a stream."""

import codecs
import contextlib
import gzip
import io
import itertools
import logging
import re
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path

import charset_normalizer

from geoat_edge.core.errors import InputError
from geoat_edge.core.text import printable
from geoat_edge.position.gpx import read_gpx
from geoat_edge.position.nmea import SENTENCE, read_nmea
from geoat_edge.position.track_points import TrackPoint, UnusableTrack, Waypoint

log = logging.getLogger(__name__)

MAX_BYTES = 2_000_000_000
_CHUNK = 1 << 16
_MOST_CHUNKS_BEFORE_A_POINT = 160  # 10 MB
_GPX = re.compile(r"<(?:\w{1,40}:)?(?:gpx|trkpt|wpt)\b")
# All that is read of a track is ASCII, so every code page reads as well as UTF-8 does.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]


def read_points(path: Path) -> Iterator[TrackPoint | Waypoint]:
    """At least one point, or InputError."""
    name = printable(str(path))
    with contextlib.closing(_text(path, name)) as chunks:
        head = ""
        for chunk in itertools.islice(chunks, _MOST_CHUNKS_BEFORE_A_POINT):
            head = head[-_CHUNK:] + chunk
            is_gpx = _GPX.search(head)
            if is_gpx or SENTENCE.search(head):
                break
        else:
            if not head:
                raise InputError(f"the track {name} is empty")
            raise InputError(f"{name} is neither GPX nor an NMEA log with RMC, GGA, GNS or GLL sentences")
        text = itertools.chain([head], chunks)
        try:
            yield from read_gpx(text, name) if is_gpx else read_nmea(text)
        except UnusableTrack as lack:
            raise InputError(f"{name} cannot place a recording: {lack}") from None


def _text(path: Path, name: str) -> Generator[str, None, None]:
    too_large = InputError(f"the track {name} is over {MAX_BYTES // 10**9} GB; split it")
    if path.stat().st_size > MAX_BYTES:
        raise too_large
    with io.BufferedReader(io.FileIO(path), _CHUNK) as stored:
        file = gzip.GzipFile(fileobj=stored) if stored.peek().startswith(b"\x1f\x8b") else stored
        try:
            head = file.peek(4096)[:4096]  # a power cut may end it within a character
            found = charset_normalizer.from_bytes(head[: len(head) // 4 * 4], cp_isolation=_ENCODINGS).best()
            decoder = codecs.getincrementaldecoder(found.encoding if found else "utf_8")("replace")
            lines, size = io.IncrementalNewlineDecoder(decoder, translate=True), 0
            while chunk := file.read1(_CHUNK):
                if (size := size + len(chunk)) > MAX_BYTES:
                    raise too_large
                yield lines.decode(chunk)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            log.warning("%s is cut short or damaged; using what comes before that", name)

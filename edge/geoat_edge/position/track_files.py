"""Reads timed points from GPX files and NMEA logs, as a stream."""

import contextlib
import io
import logging
import re
from collections.abc import Iterator
from datetime import date, datetime, timedelta, timezone
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from xml.etree import ElementTree
from xml.parsers.expat import errors

import pynmea2
from pydantic import TypeAdapter

from geoat_edge.core.errors import InputError

log = logging.getLogger(__name__)

MAX_BYTES = 2_000_000_000
_TIME = TypeAdapter(datetime)
_SENTENCE = re.compile(r"\$[A-OQ-Z][A-Z](?:RMC|GGA|ZDA),[^$*\s]*(?:\*[0-9A-Fa-f]{2})?")
_CUT_SHORT = errors.XML_ERROR_NO_ELEMENTS, errors.XML_ERROR_UNCLOSED_TOKEN, errors.XML_ERROR_PARTIAL_CHAR
_ROLLOVER = timedelta(weeks=1024)
_DAY_S = 86400


class TrackPoint(NamedTuple):
    time: float  # Unix seconds
    lat: float
    lon: float
    segment: float  # changes where the recording was interrupted


def read_points(path: Path) -> Iterator[TrackPoint]:
    """At least one point, or InputError."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"the track {path} is over {MAX_BYTES // 10**9} GB; split it")
    with path.open("rb") as file:
        is_gpx = path.suffix.lower() == ".gpx" or b"<gpx" in file.peek()
        yield from _gpx_points(file, path) if is_gpx else _nmea_points(file, path)


def _gpx_points(file: BinaryIO, path: Path) -> Iterator[TrackPoint]:
    segment = seen = timed = 0
    file.seek(-len(file.read(256).lstrip()), io.SEEK_CUR)  # XML allows no blank before its declaration
    try:
        for _, element in ElementTree.iterparse(file):
            namespace, brace, name = element.tag.rpartition("}")
            if name == "trkpt":
                seen += 1
                if time := element.findtext(f"{namespace}{brace}time", "").strip():
                    point = TrackPoint(_gpx_time(time), *_gpx_degrees(element), segment)
                    if (point.lat, point.lon) == (0, 0):  # how some loggers write "no fix"
                        segment += 1
                    else:
                        timed += 1
                        yield point
                element.clear()
            elif name == "trkseg":
                segment += 1
                element.clear()
    except ElementTree.ParseError as error:
        if not (timed and errors.messages[error.code] in _CUT_SHORT):
            raise InputError(f"{path} is not valid GPX: {error}") from None
        log.warning("%s is cut short; using its first %d points", path, timed)
    except (ValueError, LookupError) as error:
        raise InputError(f"{path}: track point {seen}: {error}" if seen else f"{path}: {error}") from None
    if not timed:
        lack = "none of its track points has a time and a fix" if seen else "it has no track points"
        raise InputError(f"{path} cannot place a recording: {lack}")


def _gpx_time(text: str) -> float:
    try:
        if ":" not in text:  # pydantic would take a bare date or a number
            raise ValueError
        time = _TIME.validate_python(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a time such as 2024-01-31T05:45:00Z") from None
    return time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp()  # GPX defines its times as UTC


def _gpx_degrees(element: ElementTree.Element) -> tuple[float, float]:
    written = element.get("lat", ""), element.get("lon", "")
    with contextlib.suppress(ValueError):
        lat, lon = (float(text.replace(",", ".")) for text in written)
        if abs(lat) <= 90 and abs(lon) <= 180:
            return lat, lon
    raise ValueError(f"lat={written[0]!r} lon={written[1]!r} is not a position in degrees")


def _nmea_points(file: BinaryIO, path: Path) -> Iterator[TrackPoint]:
    clock: float | None = None
    segment = sentences = fixes = points = 0
    for sentence in _sentences(file):
        sentences += 1
        try:
            if sentence.sentence_type == "ZDA":
                clock = _nmea_time(sentence, clock)
                continue
            if not _has_fix(sentence):
                segment += 1
                continue
            fixes += 1
            clock = _nmea_time(sentence, clock)
            lat, lon = sentence.latitude, sentence.longitude
        except (ValueError, TypeError, AttributeError, IndexError):
            continue  # serial lines drop bytes, and receivers send nonsense while they start
        if clock is not None and abs(lat) <= 90 and abs(lon) <= 180 and (lat, lon) != (0, 0):
            points += 1
            yield TrackPoint(clock, lat, lon, segment)
    if not sentences:
        raise InputError(f"{path} is neither GPX nor a plain-text NMEA log with RMC or GGA sentences")
    if not points:
        lack = "its fixes have no date (RMC or ZDA sentences)" if fixes else "the receiver never had a fix"
        raise InputError(f"{path} cannot place a recording: {lack}")


def _sentences(file: BinaryIO) -> Iterator[Any]:
    """Loggers add prefixes and comments, and receivers mix in binary messages."""
    with io.TextIOWrapper(file, encoding="ascii", errors="replace") as lines:
        for line in lines:
            if not line.startswith("#"):
                for text in _SENTENCE.findall(line):
                    with contextlib.suppress(pynmea2.ParseError):
                        yield pynmea2.parse(text)


def _has_fix(sentence: Any) -> bool:
    is_whole = sentence.lat_dir in ("N", "S") and sentence.lon_dir in ("E", "W")
    # Not RMC's `is_valid`: it also wants a navigational status that ordinary receivers always give as void.
    return is_whole and (sentence.status == "A" if sentence.sentence_type == "RMC" else sentence.is_valid)


def _nmea_time(sentence: Any, clock: float | None) -> float | None:
    if sentence.sentence_type == "RMC" and len(sentence.data[8]) != 6:
        raise ValueError  # a line that is cut within its date would read as another day
    if sentence.sentence_type != "GGA":
        time = datetime.combine(sentence.datestamp, sentence.timestamp, timezone.utc)
        # Receivers that missed the week rollover of 2019 fell back to 1999.
        return (time + _ROLLOVER if time.year < 2000 else time).timestamp()
    if clock is None:
        return None
    # GGA has no date: take the day that puts it nearest to the last known time.
    of_day = datetime.combine(date(1970, 1, 1), sentence.timestamp, timezone.utc).timestamp()
    return of_day + round((clock - of_day) / _DAY_S) * _DAY_S

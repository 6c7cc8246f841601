"""The fixes of an NMEA 0183 log."""

import contextlib
import math
import re
from array import array
from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta, timezone
from typing import Any

import pynmea2

from geoat_edge.position.track_points import TrackPoint, UnusableTrack, is_fix, recut

ROLLOVER = timedelta(weeks=1024)
SENTENCE = re.compile(r"\$[A-OQ-Z][A-Z](?:RMC|GGA|GNS|GLL|ZDA),[^$*\s]{0,200}(?:\*[0-9A-Fa-f]{2})?")
_COMMENT = re.compile(r"^#.*", re.MULTILINE)
_DAY_S = 86400
# After a pause this long it may be another day, so fixes wait for the next date.
_PAUSE_S = 3600
_KNOT_M_S = 1852 / 3600


def read_nmea(chunks: Iterable[str]) -> Iterator[TrackPoint]:
    """Only RMC and ZDA have a date. Other fixes take the day that puts them nearest to their neighbour."""
    clock: float | None = None
    undated = array("d")  # the fields of points whose time is that of the day
    segment = points = 0
    for sentence in _sentences(chunks):
        try:
            has_position = sentence.sentence_type != "ZDA"
            if has_position and not _has_fix(sentence):
                segment += 1
                continue
            time, is_dated = _time(sentence)
            lat, lon = (sentence.latitude, sentence.longitude) if has_position else (0, 0)
        except (ValueError, TypeError, AttributeError, IndexError):
            continue  # serial lines drop bytes, and receivers send nonsense while they start
        if is_dated and undated:
            points += 1
            yield from reversed(list(_dated(undated, time, backwards=True)))
            undated = array("d")
        elif not is_dated and not undated and clock and abs(_nearest(time, clock) - clock) < _PAUSE_S:
            time, is_dated = _nearest(time, clock), True
        if is_dated:
            clock = time
        if is_fix(lat, lon):
            point = TrackPoint(time, lat, lon, segment, _speed_m_s(sentence))
            if is_dated:
                points += 1
                yield point
            else:
                undated.extend(point)
    if clock and undated:
        yield from _dated(undated, clock, backwards=False)
    elif not points:
        raise UnusableTrack(
            "its fixes have no date (RMC or ZDA sentences)" if undated else "the receiver never had a fix"
        )


def _dated(fields: "array[float]", clock: float, backwards: bool) -> Iterator[TrackPoint]:
    width = len(TrackPoint._fields)
    starts = range(0, len(fields), width)
    for at in reversed(starts) if backwards else starts:
        clock = _nearest(fields[at], clock)
        yield TrackPoint(clock, *fields[at + 1 : at + width])


def _nearest(of_day: float, clock: float) -> float:
    return of_day + round((clock - of_day) / _DAY_S) * _DAY_S


def _sentences(chunks: Iterable[str]) -> Iterator[Any]:
    """Loggers add prefixes and comments, and receivers mix in binary messages."""
    for chunk in recut(chunks, "\n", "$"):
        for text in SENTENCE.findall(_COMMENT.sub("", chunk)):
            with contextlib.suppress(pynmea2.ParseError):
                yield pynmea2.parse(text)


def _has_fix(sentence: Any) -> bool:
    if sentence.lat_dir not in ("N", "S") or sentence.lon_dir not in ("E", "W"):
        return False
    if sentence.sentence_type == "GNS":  # a letter for each constellation
        return not set(sentence.mode_indicator).isdisjoint("ADPRF")
    # Not RMC's `is_valid`: it also wants a navigational status that ordinary receivers always give as void.
    return bool(sentence.is_valid if sentence.sentence_type == "GGA" else sentence.status == "A")


def _time(sentence: Any) -> tuple[float, bool]:
    """Unix seconds and True, or seconds of the day and False."""
    if sentence.sentence_type not in ("RMC", "ZDA"):
        return datetime.combine(date(1970, 1, 1), sentence.timestamp, timezone.utc).timestamp(), False
    if len(sentence.data[8]) != 6 if sentence.sentence_type == "RMC" else len(sentence.data[3]) != 4:
        raise ValueError  # a line that is cut within its date would read as another day
    time = datetime.combine(sentence.datestamp, sentence.timestamp, timezone.utc)
    # Receivers that missed the week rollover of 2019 fell back to 1999.
    return (time + ROLLOVER if time.year < 2000 else time).timestamp(), True


def _speed_m_s(sentence: Any) -> float:
    knots = sentence.spd_over_grnd if sentence.sentence_type == "RMC" else None
    return knots * _KNOT_M_S if isinstance(knots, float) else math.nan

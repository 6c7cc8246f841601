"""The timed points of a GPX file, also of one that is not well-formed XML.

A recovering parser can lose the whole rest of a document to one stray tag. So points are parsed in batches,
and those of a batch with an error one by one.
"""

import contextlib
import logging
import math
import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone

from lxml import etree
from pydantic import TypeAdapter

from geoat_edge.position.track_points import TrackPoint, UnusableTrack, Waypoint, is_fix, recut

log = logging.getLogger(__name__)

_TIME = TypeAdapter(datetime)
_PREFIX = re.compile(r"<(/?)[\w.-]{1,40}:")
_FRAME = re.compile(r"<(?:/?(?:gpx|trk|trkseg)\b|\?xml)[^<>]*>")
_BEFORE_POINT = re.compile(r"(?=<(?:trkpt|wpt|break)\b)")
_LONGEST_COMMENT = 1 << 24


def read_gpx(chunks: Iterable[str], name: str) -> Iterator[TrackPoint | Waypoint]:
    """Waypoints only if there is no track."""
    segment = seen = used = 0
    waypoints: list[Waypoint] = []
    garbled, first_cause = 0, ""
    for element in _elements(chunks):
        if element.tag == "break":
            segment += 1
            continue
        seen += 1
        try:
            point = _point(element, segment)
        except ValueError as error:
            garbled, first_cause = garbled + 1, first_cause or f"point {seen}: {error}"
            continue
        if not point:
            continue
        if not is_fix(point.lat, point.lon):
            segment += 1
        elif element.tag == "trkpt":
            used += 1
            yield point
        elif not used:
            waypoints.append(Waypoint(point, element.findtext("name", "").strip()))
    if not (used or waypoints):
        lack = "none of its track points has a time and a fix" if seen else "it has no track points"
        raise UnusableTrack(first_cause or lack)
    if garbled:
        log.warning("%s: left out %d of %d points as garbled; %s", name, garbled, seen, first_cause)
    if not used:
        yield from waypoints


def _elements(chunks: Iterable[str]) -> Iterator[etree._Element]:
    parser = etree.XMLParser(recover=True, resolve_entities=False, no_network=True, load_dtd=False)

    def parse(text: str) -> Iterator[etree._Element]:
        return etree.fromstring(f"<batch>{text}</batch>".encode(), parser).iter("trkpt", "wpt", "break")

    for chunk in recut(_without_comments(chunks), "<trkpt", "<wpt"):
        batch = _FRAME.sub("<break/>", chunk)
        elements = parse(batch)
        if not parser.error_log:
            yield from elements
            continue
        for text in _BEFORE_POINT.split(batch):
            for element in parse(text):
                # Recovery would close a time that is cut off within its seconds or its zone.
                if (time := element.find("time")) is not None and "</time" not in text:
                    time.text = f"{time.text or ''}..."
                yield element


def _without_comments(chunks: Iterable[str]) -> Iterator[str]:
    """And without namespace prefixes, which programs often forget to declare."""
    held = ""
    for chunk in recut(chunks, "<"):
        rest, at, parts = held + chunk, 0, []
        while (opening := rest.find("<!--", at)) >= 0 and (closing := rest.find("-->", opening)) >= 0:
            parts.append(rest[at:opening])
            at = closing + 3
        end = opening if opening >= 0 and len(rest) - opening < _LONGEST_COMMENT else len(rest)
        held = rest[end:]
        yield _PREFIX.sub(r"<\1", "".join([*parts, rest[at:end]]))
    yield held.removeprefix("<!--")


def _point(element: etree._Element, segment: int) -> TrackPoint | None:
    time, speed_m_s = "", math.nan
    for child in element.iter("time", "speed"):
        if child.tag == "time":
            time = time or (child.text or "").strip()
        else:
            with contextlib.suppress(ValueError):
                speed_m_s = float(child.text or "")
    return TrackPoint(_time(time), *_degrees(element), segment, speed_m_s) if time else None


def _time(text: str) -> float:
    try:
        if ":" not in text:  # pydantic would take a bare date or a number
            raise ValueError
        time = _TIME.validate_python(text)
    except ValueError:
        raise ValueError(f"{text[:60]!r} is not a time such as 2024-01-31T05:45:00Z") from None
    return (time if time.tzinfo else time.replace(tzinfo=timezone.utc)).timestamp()  # GPX's times are UTC


def _degrees(element: etree._Element) -> tuple[float, float]:
    written = element.get("lat", ""), element.get("lon", "")
    try:
        lat, lon = float(written[0].replace(",", ".")), float(written[1].replace(",", "."))
    except ValueError:
        lat = lon = math.nan
    if abs(lat) <= 90 and abs(lon) <= 180:
        return lat, lon
    raise ValueError(f"lat={written[0][:30]!r} lon={written[1][:30]!r} is not a position in degrees")

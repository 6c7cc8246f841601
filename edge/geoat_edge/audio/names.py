"""The time and place in a recording's name."""

import re
from datetime import datetime, timezone, tzinfo
from pathlib import Path
from urllib.parse import unquote

from geoat_edge.audio.name_zones import with_its_zone
from geoat_edge.audio.times import CLOCK, DATE, HALF, YEAR, time_of

AMBIGUOUS = "its name may hold a time, but could be read in more than one way; give --start"

_UNIX = r"(?P<unix>(?=\d*[A-F])[56][0-9A-F]{7})"  # in hexadecimal; digits alone may be a counter
_COMPACT_CLOCK = r"(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)"
_MINUTE = r"(?P<hour>\d\d)[-:.h]?(?P<minute>\d\d)"
_FRACTION = r"(?:[.,](?P<fraction>\d{1,7}|\d{9})(?![\dA-F]))?"
# The first that matches is used. A group `utc` that matches, even with nothing, says that the time is UTC.
SCHEMES = {
    name: re.compile(pattern, re.IGNORECASE)
    for name, pattern in {
        "AudioMoth before 1.2.2": rf"(?:^|\d{{8}}_\d{{6}}\.){_UNIX}$",
        "SoundTrap": rf"^\d+\.(?P<year>\d\d)(?P<month>\d\d)(?P<day>\d\d){_COMPACT_CLOCK}(?!\d)",
        "Google Pixel": rf"^PXL_{DATE}_{_COMPACT_CLOCK}(?P<fraction>\d{{3}})(?P<utc>)(?!\d)",
        "Wildlife Acoustics": rf"^(?-i:[A-Z\d_+-]+)[-_]{DATE}[_$]{_COMPACT_CLOCK}_(?P<fraction>\d{{3}})$",
        "most recorders": rf"{DATE}(?:[-_ $.]{{0,3}}T?| at ){CLOCK}{_FRACTION}(?!\d){HALF}(?:s\b|s(?=_))?",
        "milliseconds run on": rf"{DATE}[-_T]{_COMPACT_CLOCK}(?P<fraction>\d{{3}})(?!\d)",
        "BirdNET-Pi": rf"{DATE}-birdnet-(?:RTSP_\d+-)?{CLOCK}(?!\d)",
        "Frontier Labs": rf"{YEAR}(?P<month>[ \d]\d)(?P<day>[ \d]\d)[T_]{_COMPACT_CLOCK}(?!\d)",
        "to the minute": rf"{DATE}(?:T|[-_ ](?=\d\d[-:.h])){_MINUTE}(?![-:.]?\d){HALF}",
    }.items()
}
# A short or day-first date, or four digits that may be a counter.
_LOOKS_TIMED = re.compile(
    r"(?<!\d)(?:\d{6}|\d{8}|\d\d?[-_.]\d\d?[-_.]\d\d(?:\d\d)?|\d{4}[-_.]\d\d?[-_.]\d\d?)[-_ T.]+"
    r"[0-2]?\d[-_:.h]?[0-5]\d(?:[-_:.m]?[0-5]\d)?(?!\d)|^[56]\d{7}$|(?<!\d)(?:\d{12}|1[5-9]\d{8})(?!\d)"
)
_POSITIONS = (
    re.compile(r"\[\s*([-+]?\d{1,2}\.\d+)[ ,_]+([-+]?\d{1,3}\.\d+)\s*\]"),
    re.compile(r"(?<![^_ \[/])([-+]\d{1,2}\.\d{2,})[_ ]?([-+]\d{1,3}\.\d{2,})"),
)

_SIGNS = str.maketrans("\u2212\u2013", "--")


def time_in_name(path: Path, zone: tzinfo | None) -> datetime | None:
    """With the zone that the name states, if any. A ValueError says why a name's time cannot be used."""
    name = unquote(path.stem).translate(_SIGNS)
    name = re.sub(r"(?<=UTC)[mp](?=\d)", lambda sign: "-+"[sign[0] == "p"], name)
    name = without_positions(name, "")
    match = next(filter(None, (scheme.search(name) for scheme in SCHEMES.values())), None)
    if not match:
        if _LOOKS_TIMED.search(name):
            raise ValueError(AMBIGUOUS)
        return None
    parts = match.groupdict()
    if unix := parts.get("unix"):
        return datetime.fromtimestamp(int(unix, 16), timezone.utc)
    try:
        time = time_of(parts)
    except ValueError as error:
        raise ValueError(f"its name's time {match[0]!r} was not used: {error}") from None
    # After six bare digits, _PM may as well be a label, and _AM an AudioMoth.
    if parts.get("pause") in ("_", "-") and match[0][-9:-3].isdigit() and time.hour != int(parts["hour"]):
        raise ValueError(AMBIGUOUS)
    if "utc" in parts:
        return time.replace(tzinfo=timezone.utc)
    return with_its_zone(time, match, path, zone)


def without_positions(name: str, mark: str) -> str:
    for pattern in _POSITIONS:
        name = pattern.sub(mark, name)
    return name


def position_in_name(path: Path) -> tuple[float, float] | None:
    match = next(filter(None, (pattern.search(path.stem) for pattern in _POSITIONS)), None)
    return (float(match[1]), float(match[2])) if match else None

"""The time and place in a recording's name."""

import functools
import re
from datetime import datetime, timedelta, timezone, tzinfo
from pathlib import Path

from geoat_edge.audio.times import CLOCK, DATE, HALF, YEAR, time_of, zone_of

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
    re.compile(r"(?<![^_ \[])([-+]\d{1,2}\.\d{2,})[_ ]?([-+]\d{1,3}\.\d{2,})"),
)

_SIGNS = str.maketrans("\u2212\u2013", "--")
_HOURS = r"(?P<hours>0\d|1[0-4])"
_OFFSET = rf"(?P<sign>[+-]){_HOURS}[-:_.]?(?P<minutes>00|30|45)(?!\d)"
_NAMED_OFFSET = (
    r"(?<![a-z])(?P<utc>UTC|GMT)(?![a-z])"
    r"(?:[ _]?(?P<sign>[+-])(?P<hours>0?\d|1[0-4])(?:[-:_.]?(?P<minutes>00|30|45))?(?!\d))?"
)
# Matched against what follows the time.
_ZONES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"[-_ ]?(?P<utc>Z)(?![a-z])",
        rf"[-_ (]*{_NAMED_OFFSET}",
        rf"[_ (\[]*{_OFFSET}",
        r"[_ (\[]*(?P<sign>\+|(?<=[_ (\[])-)(?P<hours>0?\d|1[0-4])(?::(?P<minutes>[0-5]\d))?(?![\d.a-z])",
        rf".*?[_ (\[]{_OFFSET}",
    )
]
_ISO_HOURS = re.compile(rf"(?P<sign>-){_HOURS}(?!\d)")
# The hours east of UTC that an abbreviation stands for; None where it has several meanings.
# Those that are also words, such as WEST, are left out.
_ABBREVIATIONS: dict[str, float | None] = {
    **dict.fromkeys(["AST", "BST", "CST", "CDT", "GST", "IST", "SST"]),
    **{"CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3},
    **{"WAT": 1, "SAST": 2, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "BRT": -3},
    **{"AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
    **{"NST": -3.5, "NDT": -2.5, "ADT": -3, "EST": -5, "EDT": -4, "MST": -7, "MDT": -6},
    **{"PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10},
}


def time_in_name(path: Path, zone: tzinfo | None) -> datetime | None:
    """With the zone that the name states, if any. A ValueError says why a name's time cannot be used."""
    name = path.stem.translate(_SIGNS)
    name = re.sub(r"(?<=UTC)[mp](?=\d)", lambda sign: "-+"[sign[0] == "p"], name)
    for pattern in _POSITIONS:
        name = pattern.sub("", name)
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
    if "utc" in parts:
        return time.replace(tzinfo=timezone.utc)
    return time.replace(tzinfo=_stated_zone(path, match) or _abbreviated_zone(match, time, zone))


def position_in_name(path: Path) -> tuple[float, float] | None:
    match = next(filter(None, (pattern.search(path.stem) for pattern in _POSITIONS)), None)
    return (float(match[1]), float(match[2])) if match else None


def _stated_zone(path: Path, time: re.Match[str]) -> timezone | None:
    rest = time.string[time.end() :]
    if (number := re.fullmatch(r"-(\d{4})", rest)) and _is_counter(path, int(number[1])):
        return None
    patterns = [*_ZONES, _ISO_HOURS] if re.search(r"\dT\d", time[0]) else _ZONES
    stated = next(filter(None, (pattern.match(rest) for pattern in patterns)), None)
    stated = stated or re.search(_NAMED_OFFSET + r"(?![\d-])", time.string, re.IGNORECASE)
    return zone_of(stated.groupdict()) if stated else None


def _abbreviated_zone(match: re.Match[str], time: datetime, zone: tzinfo | None) -> timezone | None:
    word = re.match(r"[-_ (]*([A-Z]{3,4})(?![A-Za-z\d])", match.string[match.end() :])
    if not word:
        return None
    for local in (time.replace(tzinfo=zone, fold=fold) for fold in (0, 1)):
        if local.tzname() == word[1]:
            return timezone(local.utcoffset() or timedelta())
    if word[1] not in _ABBREVIATIONS:
        return None
    if (hours := _ABBREVIATIONS[word[1]]) is None:
        raise ValueError(f"{word[1]} in its name stands for several zones; give the right one as --timezone")
    return timezone(timedelta(hours=hours))


def _is_counter(path: Path, number: int) -> bool:
    """`-0400` is an offset, unless it stands among `-0399` and `-0401`."""
    numbers = _last_numbers(path.parent, path.parent.stat().st_mtime_ns)
    return number - 1 in numbers or number + 1 in numbers


@functools.lru_cache(maxsize=8)
def _last_numbers(folder: Path, _changed: int) -> set[int]:
    return {int(found[1]) for path in folder.iterdir() if (found := re.search(r"-(\d{4})$", path.stem))}

"""The time zone in a recording's name."""

import functools
import re
from datetime import datetime, timedelta, timezone, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from geoat_edge.audio.times import in_zone, zone_of

_HOURS = r"(?P<hours>0\d|1[0-4])"
_OFFSET = rf"(?P<sign>[+-]){_HOURS}[-:_.h]?(?P<minutes>00|30|45)(?!\d)"
_NAMED_OFFSET = (
    r"(?<![a-z])(?P<utc>UTC|GMT)(?![a-z])"
    r"(?:[ _]?(?P<sign>[+-])(?P<hours>0?\d|1[0-4])(?:[-:_.h]?(?P<minutes>00|30|45))?(?!\d))?"
)
# Matched against what follows the time.
_ZONES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?:[-_ ](?-i:(?=Z)))?(?P<utc>Z)(?![a-z\d])",  # Z1 is a place
        rf"[-_ (]*{_NAMED_OFFSET}",
        rf"[_ (\[]*{_OFFSET}",
        r"[_ (\[]*(?P<sign>\+|(?<=[_ (\[])-)(?P<hours>0?\d|1[0-4])(?::?(?P<minutes>00|30|45))?"
        r"(?![\d.a-z]|[_ ]db)",
        rf".*?[_ (\[]{_OFFSET}",
    )
]
_DECIMAL_HOURS = re.compile(r"(?<=(?:UTC|GMT))([+-]\d\d?)[.,](5|75)(?!\d)", re.IGNORECASE)
_REGION = re.compile(r"(?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific)[-_ +:].+")
_ISO_HOURS = re.compile(rf"(?P<sign>-){_HOURS}(?!\d)")
# The hours east of UTC that an abbreviation stands for; None where it has several meanings.
# Those that are also words, such as WEST, are left out.
_ABBREVIATIONS: dict[str, float | None] = {
    **dict.fromkeys(["AST", "BST", "CST", "CDT", "GST", "IST", "SST"]),
    **{"CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3},
    **{"WAT": 1, "SAST": 2, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "BRT": -3},
    **{"AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
    **{"NST": -3.5, "NDT": -2.5, "ADT": -3, "EST": -5, "EDT": -4, "MST": -7, "MDT": -6},
    **{"PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10, "CLT": -4, "CLST": -3, "UYT": -3},
    **{"TRT": 3, "IDT": 3, "IRST": 3.5, "PKT": 5, "NPT": 5.75, "ICT": 7, "WIB": 7, "WITA": 8},
    **{"MYT": 8, "PHT": 8},
}


def with_its_zone(time: datetime, match: re.Match[str], path: Path, given: tzinfo | None) -> datetime:
    """`match` found `time` in the name. It stays without a zone if the name has none."""
    zone = _stated_zone(path, match) or _region(match.string) or _abbreviated_zone(match, time, given)
    return in_zone(time, zone) if isinstance(zone, ZoneInfo) else time.replace(tzinfo=zone)


def _stated_zone(path: Path, time: re.Match[str]) -> timezone | None:
    rest = _DECIMAL_HOURS.sub(
        lambda hours: f"{hours[1]}:{'30' if hours[2] == '5' else '45'}", time.string[time.end() :]
    )
    if (number := re.fullmatch(r"-(\d{4})", rest)) and _is_counter(path, int(number[1])):
        return None
    patterns = [*_ZONES, _ISO_HOURS] if re.search(r"\dT\d|:", time[0]) else _ZONES
    stated = next(filter(None, (pattern.match(rest) for pattern in patterns)), None)
    stated = stated or re.search(_NAMED_OFFSET + r"(?![\d-])", time.string, re.IGNORECASE)
    return zone_of(stated.groupdict()) if stated else None


def _region(name: str) -> ZoneInfo | None:
    """Such as Europe-Helsinki, since a name cannot hold a slash."""
    if not (found := _REGION.search(name)):
        return None
    words = _words(found[0])
    keys = (key for key in _regions() if words.startswith(_words(key)))
    return ZoneInfo(key) if (key := max(keys, key=len, default=None)) else None


_regions = functools.cache(available_timezones)


@functools.lru_cache(maxsize=1024)
def _words(text: str) -> str:
    return re.sub("[^a-z]+", " ", f"{text} ".lower())


def _abbreviated_zone(match: re.Match[str], time: datetime, zone: tzinfo | None) -> timezone | None:
    """Anywhere after the time in capitals, and right after it in any case."""
    words = re.findall(r"[A-Za-z\d]+", match.string[match.end() :])
    for word in (*map(str.upper, words[:1]), *words[1:]):
        for local in (time.replace(tzinfo=zone, fold=fold) for fold in (0, 1)):
            if word.isalpha() and local.tzname() == word:
                return timezone(local.utcoffset() or timedelta())
        if word in _ABBREVIATIONS:
            if (hours := _ABBREVIATIONS[word]) is None:
                raise ValueError(
                    f"{word} in its name stands for several zones; give the right one as --timezone"
                )
            return timezone(timedelta(hours=hours))
    return None


def _is_counter(path: Path, number: int) -> bool:
    """`-0400` is an offset, unless it stands among `-0399` and `-0401`."""
    numbers = _last_numbers(path.parent, path.parent.stat().st_mtime_ns)
    return number - 1 in numbers or number + 1 in numbers


@functools.lru_cache(maxsize=8)
def _last_numbers(folder: Path, _changed: int) -> set[int]:
    return {int(found[1]) for path in folder.iterdir() if (found := re.search(r"-(\d{4})$", path.stem))}

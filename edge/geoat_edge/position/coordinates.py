"""A position as people write it."""

import re

_NUMBER = r"\d+(?:\.\d+)?"
_ANGLE = rf"""([-+]?{_NUMBER})(?:\s*°(?:\s*({_NUMBER})\s*'(?:\s*({_NUMBER})\s*")?)?)?"""
_SEPARATOR = r"(?:\s*[,;/]\s*|\s+)"
_LETTER_AFTER = re.compile(rf"{_ANGLE}(?:\s*([NSEW]))?(?:{_SEPARATOR}|(?<=[NSEW])){_ANGLE}(?:\s*([NSEW]))?")
_LETTER_BEFORE = re.compile(rf"([NSEW])\s*{_ANGLE}{_SEPARATOR}([NSEW])\s*{_ANGLE}")
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u00ba\u2032\u2019\u2033\u201d", "--°''\"\"")
_EXAMPLE = "write it as LAT,LON in degrees, such as 60.1699,24.9384"


def parse_position(value: object) -> tuple[float, float]:
    """Latitude and longitude from text, a pair of numbers, or a table with `lat` and `lon`."""
    if isinstance(value, dict) and value.keys() == {"lat", "lon"}:
        value = value["lat"], value["lon"]
    if isinstance(value, list | tuple) and len(value) == 2:
        value = "; ".join(f"{part:.10f}" if isinstance(part, float) else str(part) for part in value)
    lat, lon = _parse_text(str(value))
    if abs(lat) > 90:
        raise ValueError(f"latitude {lat:g} is not between -90 and 90; the order is LAT,LON")
    if abs(lon) > 180:
        raise ValueError(f"longitude {lon:g} is not between -180 and 180")
    return lat, lon


def _parse_text(written: str) -> tuple[float, float]:
    text = written.translate(_TYPOGRAPHY).upper().strip().removeprefix("GEO:").strip("()[] ")
    if "." not in text and len(re.findall(r"\d,\d", text)) == 2:
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)  # decimal commas
    if match := _LETTER_AFTER.fullmatch(text):
        angles, letters = (match.group(1, 2, 3), match.group(5, 6, 7)), match.group(4, 8)
    elif match := _LETTER_BEFORE.fullmatch(text):
        angles, letters = (match.group(2, 3, 4), match.group(6, 7, 8)), match.group(1, 5)
    else:
        raise ValueError(f"{written!r} is not a position; {_EXAMPLE}")
    if letters[0] in ("E", "W"):
        angles, letters = angles[::-1], letters[::-1]
    if letters[0] not in ("N", "S", None) or letters[1] not in ("E", "W", None):
        raise ValueError(f"{written!r} needs one latitude (N or S) and one longitude (E or W)")
    return _degrees(angles[0], letters[0]), _degrees(angles[1], letters[1])


def _degrees(angle: tuple[str, ...], letter: str | None) -> float:
    degrees, minutes, seconds = (abs(float(part or 0)) for part in angle)
    negative = angle[0].startswith("-")
    if negative and letter:
        raise ValueError(f"{angle[0]} has both a minus sign and {letter}; keep one of them")
    if max(minutes, seconds) >= 60:
        raise ValueError("minutes and seconds must be under 60")
    size = degrees + minutes / 60 + seconds / 3600
    return -size if negative or letter in ("S", "W") else size

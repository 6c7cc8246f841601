"""Times as recorders write them."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone, tzinfo

NEEDS_ZONE = "its time has no zone; give --timezone, such as Europe/Helsinki or UTC"

OFFSET = r"(?P<sign>[+-])(?P<hours>\d\d?)(?::? ?(?P<minutes>\d\d?))?"
YEAR = r"(?<!\d)(?P<year>(?:19|20)\d\d)"
DATE = rf"{YEAR}[-_:./ ]?(?P<month>\d\d)[-_:./ ]?(?P<day>\d\d)"
CLOCK = (
    r"(?P<hour>\d\d|\d(?=[-.:]\d\d[-.:]\d\d[\s_-]?[AP]M(?![a-z\d])))"
    r"[-_:.h ]?(?P<minute>\d\d)[-_:.m ]?(?P<second>\d\d)"
)
HALF = r"(?:(?P<pause>[\s_-]?)(?P<half>[AP])M(?![a-z\d]))?"
STAMP = re.compile(
    rf"{DATE}[T ]?{CLOCK}(?:[.,](?P<fraction>\d+))?{HALF} ?(?P<utc>Z|UTC|GMT)?(?:{OFFSET})?", re.IGNORECASE
)


def parse_stamp(text: str) -> datetime:
    match = STAMP.fullmatch(text.strip())
    if not match:
        raise ValueError("it is not of the form 2024-01-31T05:45:00+02:00")
    return time_of(match.groupdict())


def time_of(parts: Mapping[str, str | None]) -> datetime:
    """From the groups of the patterns above."""
    year, month, day, hour, minute, second = (
        int(parts.get(name) or 0) for name in ("year", "month", "day", "hour", "minute", "second")
    )
    if (half := parts.get("half")) and 1 <= hour <= 12:
        hour = hour % 12 + 12 * (half in "Pp")
    year += 2000 * (len(parts["year"] or "") == 2)
    if year <= 1970:
        raise ValueError("the recorder's clock was not set")
    if year > 2200:
        raise ValueError(f"the year {year} is yet to come")
    fraction = timedelta(seconds=float(f"0.{parts.get('fraction') or 0}"))
    return datetime(year, month, day, hour, minute, second, tzinfo=zone_of(parts)) + fraction


def zone_of(parts: Mapping[str, str | None]) -> timezone | None:
    if not (parts.get("utc") or parts.get("sign")):
        return None
    offset = timedelta(hours=int(parts.get("hours") or 0), minutes=int(parts.get("minutes") or 0))
    return timezone(-offset if parts.get("sign") == "-" else offset)


def in_zone(time: datetime, zone: tzinfo | None) -> datetime:
    """`time` in UTC, or a ValueError that says why it does not name one moment."""
    if time.tzinfo is None:
        if zone is None:
            raise ValueError(NEEDS_ZONE)
        first, second = (time.replace(tzinfo=zone, fold=fold).astimezone(timezone.utc) for fold in (0, 1))
        if first != second:
            fate = "happens twice" if first < second else "is skipped"
            raise ValueError(f"{time} {fate} in {zone} as the clocks change; give --start with an offset")
        return first
    return time.astimezone(timezone.utc)

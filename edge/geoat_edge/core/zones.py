"""Time zones as people type them: a name such as Europe/Helsinki, or an offset such as +02:00 or UTC+2."""

import re
from datetime import timedelta, timezone, tzinfo
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator

from geoat_edge.core.settings import Shown

_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?)(?::?([0-5]\d))?", re.IGNORECASE | re.ASCII)


def zone_named(name: str) -> tzinfo:
    """UTC+2 is two hours ahead of UTC, as on a clock's label and unlike in POSIX."""
    name = name.strip().replace("\N{MINUS SIGN}", "-")
    if (offset := _OFFSET.fullmatch(name)) and int(offset[2]) <= 14:
        ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(ahead if offset[1] == "+" else -ahead)
    try:
        return ZoneInfo("UTC" if name.upper() == "Z" else name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        if spelt := {key.lower(): key for key in available_timezones()}.get(name.lower().replace(" ", "_")):
            return ZoneInfo(spelt)
    raise ValueError(f"{name!r} is not a zone name such as Europe/Helsinki or UTC, or an offset like +02:00")


# Holds a zone's own key, or UTC+02:00 for an offset. `zone_named` takes either.
ZoneName = Annotated[str | None, AfterValidator(lambda name: name and str(zone_named(name))), Shown("ZONE")]

"""Local time in SQL, and the day, evening and night of Directive 2002/49/EC."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo

HOUR_S = 3600
DAY_S = 86400
LAST_TIME_S = 7_258_118_400  # the year 2200
PARTS = ("day", "evening", "night")
PENALTIES_DB = (0, 5, 10)
# No zone has changed its offset and changed it back within this.
_PROBE_S = 5 * DAY_S


@dataclass(frozen=True)
class Calendar:
    """`periods` are the local hours at which day, evening and night begin. Without a zone there are none."""

    zone: tzinfo | None
    periods: tuple[int, int, int] = (7, 19, 23)

    @property
    def name(self) -> str:
        """The zone as browsers name it."""
        return re.sub("^UTC(?=[+-])", "", str(self.zone or "UTC"))

    @property
    def key(self) -> str:
        """A folder's name for the roll-ups that were made with this calendar."""
        name = self.name.replace("+", "plus")
        return re.sub(r"[^\w-]", "_", f"{name}-{'-'.join(map(str, self.periods))}")

    @property
    def grain_s(self) -> int:
        """The longest step of UTC that never straddles a local hour."""
        seasons = [datetime(2026, month, 1, tzinfo=timezone.utc).timestamp() for month in (1, 7)]
        offsets = [self.offset(time) for time in seasons]
        return next((step for step in (HOUR_S, 1800) if not any(each % step for each in offsets)), 900)

    @property
    def hours(self) -> tuple[int, int, int]:
        day, evening, night = self.periods
        return evening - day, night - evening, 24 - night + day

    def offset(self, time: float) -> int:
        offset = datetime.fromtimestamp(time, self.zone or timezone.utc).utcoffset()
        return int((offset or timedelta()).total_seconds())

    def stretches(self, first: float, last: float) -> list[tuple[int, int]]:
        """From when each offset holds."""
        found = [(int(first), self.offset(first))]
        for time in range(int(first), int(last) + 1, _PROBE_S):
            if self.offset(time + _PROBE_S) != found[-1][1]:
                seconds = range(time, time + _PROBE_S + 1)
                change = seconds[bisect_left(seconds, True, key=lambda at: self.offset(at) != found[-1][1])]
                found.append((change, self.offset(change)))
        return found

    def local(self, time: str, first: float, last: float) -> str:
        """SQL for the wall clock's seconds at `time`, which lies between `first` and `last`."""
        (_, opening), *changes = self.stretches(max(0, first - DAY_S), last + DAY_S)
        cases = " ".join(f"WHEN {time} >= {since} THEN {offset}" for since, offset in reversed(changes))
        return f"(floor({time})::BIGINT + {f'CASE {cases} ELSE {opening} END' if cases else opening})"

    def part(self, hour: str) -> str:
        """SQL for the index into `PARTS` of a local hour."""
        day, evening, night = self.periods
        return (
            f"CASE WHEN {hour} < {day} OR {hour} >= {night} THEN 2 WHEN {hour} >= {evening} THEN 1 ELSE 0 END"
        )

    def seconds(self, text: str, end: bool = False) -> float:
        """A time in ISO 8601, local unless it names a zone. As an `end`, a bare date includes its day."""
        try:
            # Python 3.10 does not read the Z.
            time = datetime.fromisoformat(re.sub("[Zz]$", "+00:00", text.strip()))
            time += timedelta(days=end and ":" not in text and len(text.strip()) <= 10)
            seconds = time.replace(tzinfo=time.tzinfo or self.zone or timezone.utc).timestamp()
        except (ValueError, OverflowError):
            raise ValueError(f"{text!r} is not a time such as 2027-01-02 or 2027-01-02T23:00") from None
        if not 0 <= seconds <= LAST_TIME_S:
            raise ValueError(f"{text!r} is not between 1970 and 2200")
        return seconds

"""What a message must be before it is stored."""

import math
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import NamedTuple

from pydantic import ValidationError

from geoat_edge.core.errors import InputError, first_problem
from geoat_edge.core.messages import Alert, Event, Health, Record

Stored = Record | Event | Alert | Health
KINDS: dict[str, type[Stored]] = {"windows": Record, "events": Event, "alerts": Alert, "health": Health}

# A record with 527 classes' scores and all bands takes 15 kB.
LARGEST_MESSAGE = 256_000
_LOUDEST_DB, _LONGEST_WINDOW_S, _LARGEST_NUMBER = 300, 3600, 1e9
_FIRST_TIME, _LAST_TIME = (datetime(year, 1, 1, tzinfo=timezone.utc) for year in (1970, 2200))


class Checked(NamedTuple):
    kind: str
    message: Stored
    time: datetime
    """In UTC. It decides the day's file."""
    text: str


def check_node(node: str) -> None:
    if not (0 < len(node) <= 64 and node.isprintable()) or any(char in " /*?[," for char in node):
        raise InputError("the node's name is not 1 to 64 letters, digits, '.', '_' or '-'")


def check(kind: str, payload: bytes) -> Checked:
    if len(payload) > LARGEST_MESSAGE:
        raise InputError(f"it has {len(payload):,} bytes; the limit is {LARGEST_MESSAGE:,}")
    try:
        message = KINDS[kind].model_validate_json(payload)
    except ValidationError as error:
        raise InputError(first_problem(error)) from None
    time = message.time if isinstance(message, Health | Alert) else message.start
    if time is None:
        raise InputError("it has no time; replay takes --start and --timezone")
    if not all(_FIRST_TIME <= each < _LAST_TIME for each in (time, *_other_times(message))):
        raise InputError("its time is not between 1970 and 2200")
    if not isinstance(message, Health):
        _check_numbers(message)
    try:
        return Checked(kind, message, time.astimezone(timezone.utc), message.model_dump_json())
    except ValueError as error:
        raise InputError(str(error)) from None


def _other_times(message: Stored) -> Iterator[datetime]:
    if isinstance(message, Event) and message.end:
        yield message.end
    if isinstance(message, Alert) and message.start:
        yield message.start


def _check_numbers(message: Record | Event | Alert) -> None:
    """One level of 1e30 would spoil every mean that it enters. NaN fails each comparison."""
    if isinstance(message, Record):
        level, longest_s = message.level, _LONGEST_WINDOW_S
        levels = [level.LAeq, level.LCeq, level.LZeq, level.LAFmax, level.LCpeak, level.LA10, level.LA90]
        levels += [*(level.LAeq_1s or ()), *(level.bands or {}).values()]
        others = list((message.scores or {}).values())
    else:
        levels, others, longest_s = [message.LAeq, message.LAFmax], [], int(_LARGEST_NUMBER)
    others += [message.peak_score] if isinstance(message, Event) else [tag.score for tag in message.tags]
    if position := message.position:
        others += [position.age_s or 0, position.speed_m_s or 0, position.accuracy_m or 0]
    if not (math.isfinite(sum(levels)) and max(map(abs, levels)) <= _LOUDEST_DB):
        raise InputError(f"a level is not between -{_LOUDEST_DB} and {_LOUDEST_DB} dB")
    if not 0 <= message.duration_s <= longest_s:
        raise InputError(f"duration_s is not between 0 and {longest_s:,}")
    if not sum(map(abs, others), abs(message.offset_s or 0)) < _LARGEST_NUMBER:
        raise InputError("a score, offset, speed or age is out of range")

"""Which messages go first. The topic decides, so the outbox's file needs no column for it."""

from enum import IntEnum
from fnmatch import fnmatchcase
from functools import lru_cache


class Priority(IntEnum):
    ALERT = 0
    RECORD = 1
    BULK = 2
    """Any other topic. It waits until nothing else does, and is the first to be dropped."""


PATTERNS = {
    "geoat/*/windows": Priority.RECORD,
    "geoat/*/events": Priority.RECORD,
    "geoat/*/alerts": Priority.ALERT,
    "geoat/*/rules/*": Priority.ALERT,
}
_CASES = " ".join(f"WHEN topic GLOB '{pattern}' THEN {rank.value}" for pattern, rank in PATTERNS.items())
PRIORITY_SQL = f"CASE {_CASES} ELSE {Priority.BULK.value} END"


@lru_cache(maxsize=256)
def priority_of(topic: str) -> Priority:
    text = str(topic)  # a damaged file may hold anything
    return next((rank for pattern, rank in PATTERNS.items() if fnmatchcase(text, pattern)), Priority.BULK)

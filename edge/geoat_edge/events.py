"""Merging consecutive windows in which a class is heard into events."""

import math
from dataclasses import dataclass
from datetime import timedelta

from geoat_edge.core.messages import Event, Record, is_deaf

# An event starts at its class's threshold, and lasts until the score falls below this share of it.
RELEASE = 0.7
# A sound that never stops is reported in pieces of this length.
LONGEST_S = 600
# File names and recorders' clocks count whole seconds.
_SEAM_S = 1.0


@dataclass
class _Ongoing:
    label: str
    first: Record
    last: Record
    peak: Record
    peak_score: float = 0
    duration_s: float = 0
    energy: float = 0
    loudest: float = -math.inf

    def extend(self, record: Record, score: float) -> None:
        if score > self.peak_score:
            self.peak, self.peak_score = record, score
        self.last = record
        self.duration_s += record.duration_s
        self.energy += record.duration_s * 10 ** (record.level.LAeq / 10)
        self.loudest = max(self.loudest, record.level.LAFmax)

    def event(self) -> Event:
        first, last = self.first, self.last
        return Event(
            id=f"{first.id}/{self.label}",
            node=first.node,
            label=self.label,
            start=first.start,
            end=last.start + timedelta(seconds=last.duration_s) if last.start else None,
            duration_s=round(self.duration_s, 3),
            clock=first.clock,
            position=self.peak.position,
            peak_score=round(self.peak_score, 4),
            unit=first.level.unit,
            # A clip of a few samples has a rounded duration of zero.
            LAeq=round(10 * math.log10(self.energy / self.duration_s), 2)
            if self.energy
            else first.level.LAeq,
            LAFmax=self.loudest,
            model=first.model,
            file=first.file,
            offset_s=first.offset_s,
        )


class EventTracker:
    """Give it one node's records in order. Each call returns the events that have ended."""

    def __init__(self, thresholds: dict[str, float]) -> None:
        self.thresholds = thresholds
        self._ongoing: dict[str, _Ongoing] = {}
        self._last: Record | None = None

    def add(self, record: Record, scores: dict[str, float]) -> list[Event]:
        ended = [] if self._last and _continues(self._last, record) else self.close()
        if is_deaf(record.flags):
            return ended + self.close()
        self._last = record
        for label, threshold in self.thresholds.items():
            score, ongoing = scores.get(label, -math.inf), self._ongoing.get(label)
            heard = score >= (threshold * RELEASE if ongoing else threshold)
            if ongoing and (not heard or ongoing.duration_s >= LONGEST_S):
                ended.append(self._ongoing.pop(label).event())
            if heard:
                self._ongoing.setdefault(label, _Ongoing(label, record, record, record)).extend(record, score)
        return ended

    def endings(self) -> list[Event]:
        """What `close` would return. Nothing is ended."""
        return [ongoing.event() for ongoing in self._ongoing.values()]

    def close(self) -> list[Event]:
        """End every event, because the input has stopped. The tracker can be used again afterwards."""
        ended = self.endings()
        self._ongoing, self._last = {}, None
        return ended


def _continues(last: Record, record: Record) -> bool:
    same_source = (last.node, last.model, last.level.unit) == (record.node, record.model, record.level.unit)
    if not same_source or "gap" in record.flags:
        return False
    if last.start and record.start:
        return abs((record.start - last.start).total_seconds() - last.duration_s) <= _SEAM_S
    if last.start or record.start or last.file != record.file:
        return False
    if last.offset_s is None or record.offset_s is None:
        return True
    return abs(record.offset_s - last.offset_s - last.duration_s) <= _SEAM_S

"""One rule through time. Durations are counted in sound heard, so no change of a clock can bend them."""

import math
from collections import deque
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum
from typing import NamedTuple

from geoat_edge.alerts.rules import Rule
from geoat_edge.core.messages import Alert, EndReason, Record, Tag

# An alert outlasts a level this little below its limit, or a score just below its threshold, for WAVER_S.
WAVER_DB = 3
WAVER_S = 300
# It also outlasts a pause in its class of this share of its `minutes`, as between two songs.
PAUSE_SHARE = 0.2


class Verdict(IntEnum):
    FAILS = 0
    WAVERS = 1
    HOLDS = 2


FAILS, WAVERS, HOLDS = Verdict


class Heard(NamedTuple):
    """One or more windows. Small, since a rule may keep a day of them."""

    duration_s: float
    energy: float
    loudest: float
    peaks: dict[str, float]  # the highest score of each class that was tagged

    def plus(self, later: "Heard") -> "Heard":
        peaks = self.peaks
        for label, score in later.peaks.items():
            if score > peaks.get(label, -1):
                peaks = peaks | {label: score}
        loudest = max(self.loudest, later.loudest)
        return Heard(self.duration_s + later.duration_s, self.energy + later.energy, loudest, peaks)


class Moment(NamedTuple):
    """A window, worked out once for all rules."""

    record: Record
    heard: Heard
    end: datetime | None
    nearly_tagged: set[str]


@dataclass
class _Open:
    id: str
    first: Record
    start: datetime | None
    offset_s: float | None
    heard: Heard  # up to now
    held: Heard  # up to the last window in which the rule held
    last: Record  # that window
    held_until: datetime | None


class RuleWatch:
    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.open: _Open | None = None
        self.has_limits, self.is_timed = bool(rule.limits), rule.is_timed
        self._span_s = 60 * (rule.minutes or 0)
        # The powers above which the mean, rounded as it is published, holds and wavers.
        self._loud, self._nearly_loud = (
            10 ** (((rule.LAeq_over or 0) + 0.005 - below) / 10) for below in (0, WAVER_DB)
        )
        self._tags: tuple[object, list[Tag]] = None, []
        self.forget()

    def forget(self) -> None:
        """What comes next does not continue what came before."""
        self.recent: deque[Heard] = deque()
        self._recent_s = self._energy = self._lasted_s = 0.0
        self._since_class_s = self._since_loud_s = self._since_nearly_loud_s = math.inf

    def remember(self, heard: Heard) -> None:
        recent = self.recent
        recent.append(heard)
        self._recent_s += heard.duration_s
        self._energy += heard.energy
        while len(recent) > 1 and self._recent_s - recent[0].duration_s >= self._span_s - 1e-3:
            oldest = recent.popleft()
            self._recent_s -= oldest.duration_s
            self._energy -= oldest.energy
        if len(recent) == 1:  # drops the sums' rounding errors
            self._recent_s, self._energy = heard.duration_s, heard.energy

    def add(self, moment: Moment) -> Alert | None:
        rule, heard = self.rule, moment.heard
        if self._span_s:
            self.remember(heard)
        verdict = self._class_verdict(moment) if rule.labels else HOLDS
        if rule.LAeq_over is not None:
            verdict = min(verdict, self._mean_verdict(heard))
        if rule.LAFmax_over is not None:
            verdict = min(verdict, self._peak_verdict(heard, rule.LAFmax_over))
        if not (alert := self.open):
            return self._start(moment) if verdict == HOLDS else None
        alert.heard = alert.heard.plus(heard)
        if verdict == HOLDS:
            alert.held, alert.last, alert.held_until = alert.heard, moment.record, moment.end
        elif verdict == FAILS or alert.heard.duration_s - alert.held.duration_s >= self._patience_s():
            return self.end("ceased")
        return None

    def end(self, reason: EndReason) -> Alert | None:
        ending, self.open = self.message(reason) if self.open else None, None
        return ending

    def shift(self, step: timedelta) -> None:
        """The clock was set, so the times of an open alert are put on the new one."""
        if (alert := self.open) and alert.start and alert.held_until:
            alert.start, alert.held_until = alert.start + step, alert.held_until + step

    def message(self, reason: EndReason | None) -> Alert:
        """The open alert's end, or without a reason its start."""
        alert = self.open
        assert alert
        held, last = alert.held, alert.last
        return Alert(
            id=f"{alert.id}/{'end' if reason else 'start'}",
            node=last.node,
            rule=self.rule.name,
            state="end" if reason else "start",
            time=alert.held_until,
            start=alert.start,
            duration_s=round(held.duration_s, 3),
            clock=last.clock,
            position=last.position,
            tags=self._tags_of(held.peaks),
            unit=last.level.unit,
            LAeq=round(_mean_db(held.energy, held.duration_s), 2),
            LAFmax=held.loudest,
            reason=reason,
            file=alert.first.file,
            offset_s=alert.offset_s,
        )

    def _tags_of(self, peaks: dict[str, float]) -> list[Tag]:
        if peaks is not self._tags[0]:
            ranked = sorted(peaks.items(), key=lambda peak: -peak[1])
            self._tags = peaks, [Tag(label=label, score=score) for label, score in ranked]
        return self._tags[1]

    def _start(self, moment: Moment) -> Alert:
        heard, record = moment.heard, moment.record
        # A peak is told by its own window, if that is this one.
        if self.rule.LAeq_over is not None or self._since_loud_s:
            for earlier in list(self.recent)[:-1]:
                heard = heard.plus(earlier)
        start = moment.end and moment.end - timedelta(seconds=heard.duration_s)
        self.open = _Open(
            f"{record.id}/{self.rule.name}", record, start, record.offset_s, heard, heard, record, moment.end
        )
        return self.message(None)

    def _patience_s(self) -> float:
        return max(WAVER_S, PAUSE_SHARE * self._span_s)

    def _class_verdict(self, moment: Moment) -> Verdict:
        labels, duration_s = self.rule.labels, moment.heard.duration_s
        nearly = not moment.nearly_tagged.isdisjoint(labels)
        tagged = nearly and not moment.heard.peaks.keys().isdisjoint(labels)
        self._since_class_s = 0 if nearly else self._since_class_s + duration_s
        if self._since_class_s > PAUSE_SHARE * self._span_s:
            self._lasted_s = 0
            return FAILS
        self._lasted_s += duration_s if tagged or self._lasted_s else 0
        # Without a level to average, `minutes` is how long the class must have gone on.
        has_lasted = self.has_limits or self._lasted_s >= self._span_s - 1e-3
        return HOLDS if tagged and has_lasted else WAVERS

    def _mean_verdict(self, heard: Heard) -> Verdict:
        if self._recent_s < self._span_s - 1e-3:
            return FAILS
        power = self._energy / self._recent_s if self._span_s else heard.energy / heard.duration_s
        return HOLDS if power > self._loud else WAVERS if power > self._nearly_loud else FAILS

    def _peak_verdict(self, heard: Heard, limit: float) -> Verdict:
        self._since_loud_s = 0 if heard.loudest > limit else self._since_loud_s + heard.duration_s
        is_near = heard.loudest > limit - WAVER_DB
        self._since_nearly_loud_s = 0 if is_near else self._since_nearly_loud_s + heard.duration_s
        span_s = self._span_s or 1e-6
        if self._since_loud_s < span_s:
            return HOLDS
        return WAVERS if self._since_nearly_loud_s < span_s else FAILS


def _mean_db(energy: float, duration_s: float) -> float:
    return 10 * math.log10(max(energy / duration_s, 1e-16))

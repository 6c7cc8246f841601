"""All of a node's rules, over its records."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta, tzinfo

from geoat_edge.alerts.rules import Rule
from geoat_edge.alerts.watch import Heard, Moment, RuleWatch
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.messages import Alert, EndReason, Record, is_deaf
from geoat_edge.events import RELEASE

# After a longer break in the sound, means and durations start afresh.
LONGEST_BREAK_S = 60
_CLOCK_STEP_S = 1


class AlertTracker:
    """Give it one node's records in order. Each call returns the alerts that have started or ended."""

    def __init__(self, faults: FaultRegister) -> None:
        self._faults = faults
        self._watches: list[RuleWatch] = []
        self._zone: tzinfo | None = None
        self._last: Record | None = None
        self._interrupted = False

    @property
    def rules(self) -> list[Rule]:
        return [watch.rule for watch in self._watches]

    def holding(self) -> list[str]:
        return [watch.rule.name for watch in self._watches if watch.open]

    def open_watches(self) -> dict[str, RuleWatch]:
        """By the id of their alert."""
        return {watch.open.id: watch for watch in self._watches if watch.open}

    def use(self, rules: Sequence[Rule], zone: tzinfo | None) -> list[Alert]:
        """An unchanged rule goes on. A changed one ends its alert, but keeps the levels it has heard."""
        before, watches = {watch.rule.name: watch for watch in self._watches}, []
        for rule in rules:
            if rule.name in before and before[rule.name].rule == rule:
                watches.append(before.pop(rule.name))
                continue
            watches.append(RuleWatch(rule))
            for heard in before[rule.name].recent if rule.name in before else ():
                watches[-1].remember(heard)
        self._watches, self._zone = watches, zone
        self._report([], [])
        return _ended(before.values(), "rule_changed")

    def add(self, record: Record, thresholds: Mapping[str, float]) -> list[Alert]:
        if not self._watches:
            return []
        if is_deaf(record.flags):
            return self.close("no_input")
        alerts = self._follow_time(record)
        level, duration_s, scores = record.level, max(record.duration_s, 1e-6), record.scores or {}
        peaks = {tag.label: tag.score for tag in record.tags}
        moment = Moment(
            record,
            Heard(duration_s, duration_s * 10 ** (level.LAeq / 10), level.LAFmax, peaks),
            record.start and record.start + timedelta(seconds=duration_s),
            {label for label, score in scores.items() if score >= RELEASE * thresholds[label]} | peaks.keys(),
        )
        local = record.start and record.start.astimezone(self._zone)
        other_unit, timeless = [], []
        for watch in self._watches:
            if watch.has_limits and watch.rule.unit != level.unit:
                other_unit.append(watch.rule)
                continue
            if watch.is_timed and not (local and watch.rule.applies_at(local)):
                timeless += [] if local else [watch.rule]
                alert = watch.end("hours")
                watch.forget()  # the evening's noise must not count against the night's limit
            else:
                alert = watch.add(moment)
            if alert:
                alerts.append(alert)
        self._report(other_unit, timeless)
        return alerts

    def close(self, reason: EndReason) -> list[Alert]:
        """Ends every alert. The tracker can be used again afterwards."""
        self._interrupted = True
        return _ended(self._watches, reason)

    def forget(self) -> None:
        for watch in self._watches:
            watch.forget()

    def _follow_time(self, record: Record) -> list[Alert]:
        """Tells a break in the sound from a clock that was set while the sound went on."""
        last, self._last = self._last, record
        may_have_paused = self._interrupted or "gap" in record.flags or record.file is not None
        self._interrupted = False
        if not last:
            return []
        if last.start and record.start:
            jump_s = (record.start - last.start).total_seconds() - last.duration_s
        else:
            jump_s = 0 if last.file == record.file else float("inf")
        if last.level.unit != record.level.unit or (may_have_paused and abs(jump_s) > LONGEST_BREAK_S):
            self.forget()
            return _ended(self._watches, "no_input")
        if not may_have_paused and abs(jump_s) > _CLOCK_STEP_S:
            for watch in self._watches:
                watch.shift(timedelta(seconds=jump_s))
        return []

    def _report(self, other_unit: list[Rule], timeless: list[Rule]) -> None:
        cause = "levels are in dBFS; calibrate, or give --calibration-db"
        if other_unit and other_unit[0].unit == "dBFS":
            cause = "levels are in dB SPL; give the limits in that unit"
        self._faults.set("rules.unit", _cannot_hold(other_unit, cause))
        self._faults.set("rules.time", _cannot_hold(timeless, "the recording has no time; give --start"))


def _ended(watches: Iterable[RuleWatch], reason: EndReason) -> list[Alert]:
    return [alert for watch in watches if (alert := watch.end(reason))]


def _cannot_hold(rules: list[Rule], cause: str) -> str | None:
    others = f" and {len(rules) - 1} more" if len(rules) > 1 else ""
    return f"the rule {rules[0].name!r}{others} cannot raise an alert, because {cause}" if rules else None

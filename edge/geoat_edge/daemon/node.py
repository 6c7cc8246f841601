"""The daemon's main loop: each window from the source goes through the pipeline."""

import logging
import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from geoat_edge.alerts.rules import read_rules
from geoat_edge.core.errors import UsageError
from geoat_edge.core.messages import WINDOW_S, Health
from geoat_edge.core.service import notify
from geoat_edge.daemon.health import Parts, Vitals
from geoat_edge.daemon.health_schedule import HealthSchedule
from geoat_edge.daemon.memory import CrashMemory
from geoat_edge.daemon.rule_file import RuleFile
from geoat_edge.model.tagger import Tagger
from geoat_edge.pipeline import Occasion, Pipeline, make_record, shown_thresholds
from geoat_edge.privacy import shown_labels
from geoat_edge.settings import RunSettings
from geoat_edge.sinks.sink import Sink
from geoat_edge.sources.source import Window

TICK_S = 0.5
# No window for this long means that the input has stopped.
OVERDUE_S = 2 * WINDOW_S
LAST_WINDOWS_S = 1.5  # of the 5 s that a stop may take
UNSYNCED = "the clock is not synchronised, so times may be far off; give the node NTP or a GPS fix"

log = logging.getLogger(__name__)


class Node:
    def __init__(self, settings: RunSettings, parts: Parts, sinks: Sequence[Sink]) -> None:
        tagger = parts.model.tagger()
        self._parts, self._own_settings, self._wanted = parts, settings, (settings, list[str]())
        self._pipeline = Pipeline(settings, sinks, parts.faults)
        self._rule_file = RuleFile(parts.faults)
        self.vitals = Vitals(settings, parts, tagger, self._pipeline.alerts)
        if parts.follower:
            parts.follower.start(self.change, lambda: self.vitals.tagger.bundle)
        self._take_up_changes()
        CrashMemory(settings, parts.faults).serve(self._pipeline)
        self._run_id = secrets.token_hex(6)
        self._status = "tagging"
        self._schedule = HealthSchedule(settings.health_every, self.vitals.health)
        log.info("%s tags with %s on %s", settings.node, tagger.id, tagger.backend.name)

    def change(self, changes: Mapping[str, Any], optional: Collection[str] = ()) -> None:
        """Lays `Changeable` settings over the node's own, in place of earlier changes, between two windows.

        For any thread. Raises UsageError, and changes nothing, if they do not fit the model or the rules.
        They may also name `optional` classes, which count whenever the model has them.
        """
        settings, tagger = self._own_settings.changed(changes), self.vitals.tagger
        optional = shown_labels(list(optional), self._own_settings.withhold)
        labels = shown_thresholds(tagger.bundle.manifest, _fitted(settings, optional, tagger))
        if "rules" in changes:  # the node's own rules give way to a class that is now withheld
            read_rules(settings, list(dict.fromkeys([*labels, *optional])))
        self._wanted = settings, optional

    def step(self) -> None:
        """Waits a moment for a window and tags it, then reports on the node."""
        source = self._parts.source
        if window := source.next_window(TICK_S):
            self.tag(window)
        elif source.is_waiting_for_device or time.monotonic() - (self.vitals.last_record_at or 0) > OVERDUE_S:
            self._pipeline.interrupt("no_input")
        self._take_up_changes()
        # A restart cannot bring back an unplugged microphone, so waiting for one counts as progress.
        if window or source.is_waiting_for_device:
            notify("WATCHDOG=1")
        self._report()

    def finish(self) -> None:
        self._parts.source.stop()
        deadline, untagged = time.monotonic() + LAST_WINDOWS_S, 0
        while window := self._parts.source.next_window(0):
            if time.monotonic() < deadline:
                self.tag(window)
            else:
                untagged += 1
        if untagged:
            log.warning("%d windows stay untagged, since the model is behind", untagged)
        self._pipeline.interrupt("stopped")
        self._send(self.vitals.health())  # the broker retains it, and its alerts have ended

    def tag(self, window: Window) -> None:
        self._take_up_changes()
        parts, settings, tagger = self._parts, self.vitals.settings, self.vitals.tagger
        middle = window.started + window.duration_s / 2
        position = parts.gps.position(middle) if parts.gps else settings.fixed_position()
        place = parts.surroundings.at(position, tagger.bundle.manifest.square)
        name = f"{self._run_id}/{self.vitals.windows}"
        occasion = Occasion(name, *parts.utc(window.started), position, place)
        record, sound = make_record(window, occasion, tagger, settings)
        self._pipeline.take(record, sound)
        self.vitals.count(record, window.started + window.duration_s)
        parts.source.review(record)

    def _take_up_changes(self) -> None:
        wanted, tagger, fault = self._wanted, self._parts.model.tagger(), None
        try:
            settings = _fitted(*wanted, tagger)
            thresholds = shown_thresholds(tagger.bundle.manifest, settings)
        except UsageError as error:  # one that lacks a withheld class may publish it under another name
            fault = f"{tagger.id} is not used, and would stop the next start; roll it back, or mend {error}"
            tagger = self.vitals.tagger
            # A change may have been checked against the model before this one.
            settings = _fitted(wanted[0], [*wanted[0].threshold, *wanted[0].withhold], tagger)
            thresholds = shown_thresholds(tagger.bundle.manifest, settings)
        self._parts.faults.set("model.refused", fault)
        self._rule_file.look(settings, thresholds)
        self._pipeline.follow(settings, thresholds, self._rule_file.rules)
        self.vitals.settings, self.vitals.tagger = settings, tagger

    def _report(self) -> None:
        _, clock = self._parts.utc(time.monotonic())
        self._parts.faults.set("clock.unsynced", UNSYNCED if clock == "unsynced" else None)
        faults, broker, source = self._parts.faults.active(), self._parts.broker, self._parts.source
        status = (
            "; ".join(fault.text for fault in faults if fault.code.startswith("microphone.")) or "tagging"
        )
        if status != self._status:
            self._status = status
            notify(f"STATUS={status}")
        setup = self.vitals.settings, self.vitals.tagger.id
        # Health that was made while offline would otherwise blame the broker for another minute.
        state = (
            (status, {fault.code for fault in faults}, broker and broker.connected),
            (self._rule_file.rules, source.input, source.calibration),
            self._parts.follower and self._parts.follower.status(),
        )
        if health := self._schedule.due(time.monotonic(), setup, state):
            self._send(health)

    def _send(self, health: Health) -> None:
        for sink in self._pipeline.sinks:
            sink.take_health(health)


def _fitted(settings: RunSettings, optional: list[str], tagger: Tagger) -> RunSettings:
    """Without the optional classes that this model lacks."""
    if not (lacking := shown_labels(optional, tagger.bundle.manifest.labels)):
        return settings
    threshold = {name: settings.threshold[name] for name in shown_labels(list(settings.threshold), lacking)}
    withhold = tuple(shown_labels(settings.withhold, lacking))
    return settings.model_copy(update={"threshold": threshold, "withhold": withhold})

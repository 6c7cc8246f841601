"""The daemon's main loop: each window from the source goes through the pipeline."""

import logging
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any

from geoat_edge.alerts.rules import read_rules
from geoat_edge.core.errors import UsageError
from geoat_edge.core.messages import WINDOW_S
from geoat_edge.daemon.health import Parts, Vitals
from geoat_edge.daemon.memory import CrashMemory
from geoat_edge.daemon.rule_file import RuleFile
from geoat_edge.daemon.service import notify
from geoat_edge.pipeline import Occasion, Pipeline, make_record, shown_thresholds
from geoat_edge.settings import RunSettings
from geoat_edge.sinks.sink import Sink
from geoat_edge.sources.source import Window

TICK_S = 0.5
HEALTH_EVERY_S = 60
# No window for this long means that the input has stopped.
OVERDUE_S = 2 * WINDOW_S
LAST_WINDOWS_S = 1.5  # of the 5 s that a stop may take
UNSYNCED = "the clock is not synchronised, so times may be far off; give the node NTP or a GPS fix"

log = logging.getLogger(__name__)


class Node:
    def __init__(self, settings: RunSettings, parts: Parts, sinks: Sequence[Sink]) -> None:
        tagger = parts.model.tagger()
        self._parts, self._own_settings, self._wanted = parts, settings, settings
        self._pipeline = Pipeline(settings, sinks, parts.faults)
        self._rule_file = RuleFile(parts.faults)
        self.vitals = Vitals(settings, parts, tagger, self._pipeline.alerts)
        self._take_up_changes()
        CrashMemory(settings, parts.faults).serve(self._pipeline)
        self._run_id = secrets.token_hex(6)
        self._status = "tagging"
        self._reported: object = None
        self._next_health = 0.0
        log.info("%s tags with %s on %s", settings.node, tagger.id, tagger.backend.name)

    def change(self, changes: Mapping[str, Any]) -> None:
        """Lays `Changeable` settings over the node's own, in place of earlier changes, between two windows.

        For any thread. Raises UsageError, and changes nothing, if they do not fit the model or the rules.
        """
        settings = self._own_settings.changed(changes)
        labels = shown_thresholds(self.vitals.tagger.bundle.manifest, settings)
        if "rules" in changes:  # the node's own rules give way to a class that is now withheld
            read_rules(settings, labels)
        self._wanted = settings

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
        settings, tagger, fault = self._wanted, self._parts.model.tagger(), None
        try:
            thresholds = shown_thresholds(tagger.bundle.manifest, settings)
        except UsageError as error:  # one that lacks a withheld class may publish it under another name
            fault = f"{tagger.id} is not used, and would stop the next start; roll it back, or mend {error}"
            tagger = self.vitals.tagger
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
        # Health that was made while offline would otherwise blame the broker for another minute.
        state = (
            (status, {fault.code for fault in faults}, broker and broker.connected),
            (self.vitals.settings, self._rule_file.rules, source.input, source.calibration),
        )
        if state != self._reported or time.monotonic() >= self._next_health:
            self._reported, self._next_health = state, time.monotonic() + HEALTH_EVERY_S
            health = self.vitals.health()
            for sink in self._pipeline.sinks:
                sink.take_health(health)

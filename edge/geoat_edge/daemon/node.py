"""The daemon's main loop: each window from the microphone becomes a record, and goes out."""

import logging
import secrets
import time

from geoat_edge.audio.calibration import stored_offset
from geoat_edge.audio.flags import repeats_itself
from geoat_edge.audio.windows import LiveWindow
from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.messages import WINDOW_S, Flag, Position, is_deaf
from geoat_edge.daemon.health import Parts, Vitals
from geoat_edge.daemon.service import notify
from geoat_edge.events import EventTracker
from geoat_edge.model.tagger import Tagger
from geoat_edge.pipeline import Window, as_published, make_record
from geoat_edge.privacy import check_withheld, shown_labels
from geoat_edge.settings import RunSettings
from geoat_edge.sinks.terminal import RecordPrinter

TICK_S = 0.5
HEALTH_EVERY_S = 60
# No window for this long means that the input has stopped.
OVERDUE_S = 2 * WINDOW_S
REOPEN_AFTER_WINDOWS = 30  # of dead or stuck input, which may be the driver's doing
LAST_WINDOWS_S = 1.5  # of the 5 s that a stop may take

log = logging.getLogger(__name__)


class Node:
    def __init__(self, settings: RunSettings, parts: Parts) -> None:
        self.vitals = Vitals(settings.node, parts, parts.model.tagger())
        self._settings = settings
        self._parts = parts
        self._printer = RecordPrinter()
        self._run_id = secrets.token_hex(6)
        self._events = EventTracker(self.vitals.tagger.bundle.manifest.thresholds)
        self._input_faults: list[str] = []
        self._deaf_windows = 0
        self._connected = False
        self._next_health = 0.0
        log.info(
            "%s tags with %s on %s", settings.node, self.vitals.tagger.id, self.vitals.tagger.backend.name
        )

    def step(self) -> None:
        """Waits a moment for a window and tags it, then reports on the node."""
        microphone = self._parts.microphone
        if window := microphone.next_window(TICK_S):
            self.tag(window)
        elif microphone.fault or time.monotonic() - (self.vitals.last_record_at or 0) > OVERDUE_S:
            self._end_events()
        # A restart cannot bring back an unplugged microphone, so waiting for one counts as progress.
        if window or microphone.is_waiting_for_device:
            notify("WATCHDOG=1")
        self._report()

    def finish(self) -> None:
        self._parts.microphone.stop()
        deadline, untagged = time.monotonic() + LAST_WINDOWS_S, 0
        while window := self._parts.microphone.next_window(0):
            if time.monotonic() < deadline:
                self.tag(window)
            else:
                untagged += 1
        if untagged:
            log.warning("%d windows stay untagged, since the model is behind", untagged)
        self._end_events()

    def tag(self, live: LiveWindow) -> None:
        tagger = self._permitted_tagger()
        if tagger.id != self.vitals.tagger.id:
            self._take_up(tagger)
        record = make_record(self._describe(live, tagger), tagger, self._settings)
        published = as_published(record, self._settings)
        if self._parts.publisher:
            self._parts.publisher.send(published, *self._events.add(record, record.scores or {}))
        else:
            self._printer.write(published)
        self.vitals.count(record, tagger, live.started + live.duration_s)
        self._deaf_windows = self._deaf_windows + 1 if is_deaf(record.flags) else 0
        if self._deaf_windows >= REOPEN_AFTER_WINDOWS:
            self._deaf_windows = 0
            self._parts.microphone.reopen()

    def _permitted_tagger(self) -> Tagger:
        """A new model that lacks a withheld class may publish the same sound under another name."""
        tagger, self.vitals.update_fault = self._parts.model.tagger(), None
        try:
            check_withheld(tagger.bundle.manifest.labels, self._settings.withhold)
        except UsageError as error:
            self.vitals.update_fault = (
                f"{tagger.id} is not used, and would stop the next start; roll it back, or mend {error}"
            )
            return self.vitals.tagger
        return tagger

    def _describe(self, live: LiveWindow, tagger: Tagger) -> Window:
        start, clock = self._parts.utc(live.started)
        flags: list[Flag] = ["gap"] if live.after_gap else []
        if repeats_itself(live.samples):
            flags.append("stuck")
        position = self._position(live.started + live.duration_s / 2)
        return Window(
            name=f"{self._run_id}/{self.vitals.windows}",
            samples=live.samples,
            rate=live.rate,
            start=start,
            clock=clock,
            position=position,
            place=self._parts.surroundings.at(position, tagger.bundle.manifest.square),
            calibration_db=self._calibration_db(live.device),
            flags=tuple(flags),
        )

    def _calibration_db(self, device: str) -> float | None:
        self.vitals.calibration_fault = None
        if self._settings.calibration_db is not None:
            return self._settings.calibration_db
        try:
            return stored_offset(self._settings, device)
        except (InputError, OSError) as error:
            self.vitals.calibration_fault = f"levels are in dBFS, because {error}"
            return None

    def _position(self, instant: float) -> Position | None:
        return self._parts.gps.position(instant) if self._parts.gps else self._settings.fixed_position()

    def _take_up(self, tagger: Tagger) -> None:
        self._end_events()
        self._events = EventTracker(tagger.bundle.manifest.thresholds)
        if self._parts.publisher:
            self._parts.publisher.set_labels(
                shown_labels(tagger.bundle.manifest.labels, self._settings.withhold)
            )

    def _end_events(self) -> None:
        if self._parts.publisher and (events := self._events.close()):
            self._parts.publisher.send(*events)

    def _report(self) -> None:
        faults = self.vitals.input_faults()
        if changed := faults != self._input_faults:
            self._input_faults = faults
            notify(f"STATUS={'; '.join(faults) or 'tagging'}")
            for fault in faults:
                log.warning("%s", fault)
        if not (publisher := self._parts.publisher):
            return
        # Health that was made while offline would otherwise blame the broker for another minute.
        was_connected, self._connected = self._connected, publisher.connected
        if changed or (self._connected and not was_connected) or time.monotonic() >= self._next_health:
            self._next_health = time.monotonic() + HEALTH_EVERY_S
            publisher.send_health(self.vitals.health())

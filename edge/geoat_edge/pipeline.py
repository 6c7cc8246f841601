"""The way from a window to the sinks, for both `run` and `replay`.

`make_record` keeps no state, so any process can do it; `make_records` does the same for several windows.
`Pipeline` then takes the records in order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from geoat_edge.alerts.rules import Rule
from geoat_edge.alerts.tracker import AlertTracker
from geoat_edge.audio.flags import input_flags
from geoat_edge.audio.levels import measure
from geoat_edge.core.errors import UsageError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.messages import Clock, EndReason, Flag, Level, Position, Record, Tag, is_deaf
from geoat_edge.core.zones import zone_named
from geoat_edge.events import EventTracker
from geoat_edge.maps.surroundings import Place
from geoat_edge.model.bundle import Manifest
from geoat_edge.model.tagger import Tagger
from geoat_edge.privacy import Coarsener, check_withheld, shown_labels
from geoat_edge.settings import PipelineSettings, RecordSettings
from geoat_edge.sinks.sink import Findings, Sink, Sound
from geoat_edge.sources.source import Window


@dataclass(frozen=True)
class Occasion:
    """When and where a window was heard."""

    name: str  # unique for this node
    start: datetime | None
    clock: Clock
    position: Position | None
    place: Place
    file: str | None = None


@dataclass(frozen=True)
class Measured:
    """All that a record needs of a window, without its samples."""

    occasion: Occasion
    started: float
    duration_s: float
    flags: list[Flag]
    level: Level
    frames: np.ndarray


def shown_thresholds(manifest: Manifest, settings: RecordSettings) -> dict[str, float]:
    """The classes that are published. Raises UsageError if the settings do not fit the model."""
    check_withheld(manifest.labels, settings.withhold)
    if unknown := shown_labels(list(settings.threshold), manifest.labels):
        classes = ", ".join(manifest.labels)
        raise UsageError(f"--threshold: the model has no class {unknown[0]!r}; it has {classes}")
    given = {label.casefold(): score for label, score in settings.threshold.items()}
    shown = shown_labels(manifest.labels, settings.withhold)
    return {label: given.get(label.casefold(), manifest.thresholds[label]) for label in shown}


def make_record(
    window: Window, occasion: Occasion, tagger: Tagger, settings: RecordSettings
) -> tuple[Record, Sound]:
    """The record is for a `Pipeline`, not yet for publishing: it has scores, and the exact position."""
    measured, manifest = measure_window(window, occasion, tagger, settings), tagger.bundle.manifest
    scores, thresholds = _scores(measured, tagger), shown_thresholds(manifest, settings)
    record = _record(measured, scores, thresholds, tagger.id, settings.node)
    return record, Sound(window, scores, thresholds, manifest.thresholds, settings.coarsen)


def measure_window(window: Window, occasion: Occasion, tagger: Tagger, settings: RecordSettings) -> Measured:
    flags = list(dict.fromkeys([*input_flags(window.samples), *window.flags]))
    level = measure(window.samples, window.rate, window.calibration_db, settings.bands)
    frames = tagger.frames(window.samples, window.rate)
    return Measured(occasion, window.started, window.duration_s, flags, level, frames)


def make_records(windows: Sequence[Measured], tagger: Tagger, settings: RecordSettings) -> list[Record]:
    """Each step is taken for all windows in a row, since the model empties the processor's caches."""
    thresholds = shown_thresholds(tagger.bundle.manifest, settings)
    scored = [(measured, _scores(measured, tagger)) for measured in windows]
    return [_record(measured, scores, thresholds, tagger.id, settings.node) for measured, scores in scored]


def _scores(measured: Measured, tagger: Tagger) -> dict[str, float]:
    heard = tagger.scores_of(measured.frames, measured.occasion.place.pairs) * (not is_deaf(measured.flags))
    return dict(zip(tagger.bundle.manifest.labels, heard.round(4).tolist(), strict=True))


def _record(
    measured: Measured, scores: dict[str, float], thresholds: dict[str, float], model: str, node: str
) -> Record:
    occasion = measured.occasion
    tags = [
        Tag(label=label, score=scores[label]) for label, low in thresholds.items() if scores[label] >= low
    ]
    return Record(
        id=f"{node}/{occasion.name}",
        node=node,
        start=occasion.start,
        duration_s=round(measured.duration_s, 6),
        clock=occasion.clock,
        position=occasion.position,
        context=occasion.place.state,
        tags=sorted(tags, key=lambda tag: -tag.score),
        level=measured.level,
        flags=measured.flags,
        model=model,
        scores={label: scores[label] for label in thresholds},
        file=occasion.file,
        offset_s=measured.started if occasion.file else None,
    )


class Pipeline:
    """Finds the events and alerts in one node's records, and hands all three to each sink."""

    def __init__(self, settings: PipelineSettings, sinks: Sequence[Sink], faults: FaultRegister) -> None:
        """Call `follow` before the first record."""
        self.sinks = sinks
        self.events, self.alerts = EventTracker({}), AlertTracker(faults)
        self.coarsener = Coarsener(settings.coarsen)
        # Sees findings before any sink does, and empty ones once the sinks have their events and alerts.
        self.remember: Callable[[Findings], None] = lambda findings: None
        self._settings = settings
        self._rules: Sequence[Rule] | None = None

    def follow(self, settings: PipelineSettings, thresholds: dict[str, float], rules: Sequence[Rule]) -> None:
        """Takes up other settings, rules or classes, between two windows."""
        labels = list(thresholds)
        if self._rules is None or (labels, settings.coarsen) != (
            list(self.events.thresholds),
            self._settings.coarsen,
        ):
            # What is open or remembered holds classes and positions that may no longer go out.
            self.interrupt("rule_changed")
            self.alerts.forget()
            for sink in self.sinks:
                sink.take_labels(labels)
        self._settings, self.events.thresholds = settings, thresholds
        if rules != self._rules:
            zone = zone_named(settings.timezone) if settings.timezone else None
            self.hand_out(Findings(alerts=self.alerts.use(rules, zone)))
            self._rules = rules
            for sink in self.sinks:
                sink.take_rules([rule.name for rule in rules])

    def take(self, record: Record, sound: Sound | None = None) -> None:
        if record.position and self._settings.coarsen:
            position = self.coarsener.apply(record.position, self._settings.coarsen)
            record = record.model_copy(update={"position": position})
        self._track(record, sound)

    def take_again(self, record: Record) -> None:
        """A record that an interrupted replay has already taken, and so has coarsened."""
        if (position := record.position) and (cell_m := self._settings.coarsen):
            cell = self.coarsener.cell
            stayed = cell and (cell.lat, cell.lon) == (position.lat, position.lon)
            self.coarsener.hold(position, cell_m, self.coarsener.windows + 1 if stayed else 1)
        self._track(record, None)

    def interrupt(self, reason: EndReason) -> None:
        """Ends what is open. More records may follow."""
        self.hand_out(Findings(None, self.events.close(), self.alerts.close(reason)))

    def _track(self, record: Record, sound: Sound | None) -> None:
        events = self.events.add(record, record.scores or {})
        self.hand_out(Findings(record, events, self.alerts.add(record, self.events.thresholds)), sound)

    def hand_out(self, scored: Findings, sound: Sound | None = None) -> None:
        if not (scored.record or scored.events or scored.alerts):
            return
        self.remember(scored)
        findings = scored
        if scored.record and not self._settings.scores:
            findings = replace(scored, record=scored.record.model_copy(update={"scores": None}))
        for sink in self.sinks:
            sink.take(scored if sink.wants_scores else findings)
            if sound and sink.wants_sound:
                sink.take_sound(sound, findings)
        if scored.events or scored.alerts:
            self.remember(Findings())

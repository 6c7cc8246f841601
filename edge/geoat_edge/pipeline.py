"""The way from a window to the sinks, for both `run` and `replay`.

`make_record` keeps no state, so any process can do it. `Pipeline` then takes the records in order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from geoat_edge.audio.flags import input_flags
from geoat_edge.audio.levels import measure
from geoat_edge.core.messages import Clock, Position, Record, Tag, is_deaf
from geoat_edge.events import EventTracker
from geoat_edge.maps.surroundings import Place
from geoat_edge.model.bundle import Manifest
from geoat_edge.model.tagger import Tagger
from geoat_edge.privacy import check_withheld, coarsened, shown_labels
from geoat_edge.settings import RecordSettings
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


def shown_thresholds(manifest: Manifest, settings: RecordSettings) -> dict[str, float]:
    """The classes that are published. Raises UsageError if the settings do not fit the model."""
    check_withheld(manifest.labels, settings.withhold)
    return {label: manifest.thresholds[label] for label in shown_labels(manifest.labels, settings.withhold)}


def make_record(
    window: Window, occasion: Occasion, tagger: Tagger, settings: RecordSettings
) -> tuple[Record, Sound]:
    """The record is for a `Pipeline`, not yet for publishing: it has all scores but the withheld ones."""
    manifest, position = tagger.bundle.manifest, occasion.position
    flags = list(dict.fromkeys([*input_flags(window.samples), *window.flags]))
    heard = tagger.scores(window.samples, window.rate, occasion.place.pairs) * (not is_deaf(flags))
    scores = dict(zip(manifest.labels, heard.round(4).tolist(), strict=True))
    thresholds = shown_thresholds(manifest, settings)
    tags = [
        Tag(label=label, score=scores[label]) for label, low in thresholds.items() if scores[label] >= low
    ]
    record = Record(
        id=f"{settings.node}/{occasion.name}",
        node=settings.node,
        start=occasion.start,
        duration_s=round(window.duration_s, 6),
        clock=occasion.clock,
        position=coarsened(position, settings.coarsen) if position and settings.coarsen else position,
        context=occasion.place.state,
        tags=sorted(tags, key=lambda tag: -tag.score),
        level=measure(window.samples, window.rate, window.calibration_db, settings.bands),
        flags=flags,
        model=tagger.id,
        scores={label: scores[label] for label in thresholds},
        file=occasion.file,
        offset_s=window.started if occasion.file else None,
    )
    return record, Sound(window, scores)


class Pipeline:
    """Finds the events in one node's records, and hands both to each sink."""

    def __init__(self, settings: RecordSettings, thresholds: dict[str, float], sinks: Sequence[Sink]) -> None:
        self.sinks = sinks
        self._events = EventTracker({})
        self.follow(settings, thresholds)

    def follow(self, settings: RecordSettings, thresholds: dict[str, float]) -> None:
        """Takes up other settings, or another model's classes, between two windows."""
        self._settings = settings
        if list(thresholds) != list(self._events.thresholds):
            self.interrupt()
            for sink in self.sinks:
                sink.take_labels(list(thresholds))
        self._events.thresholds = thresholds

    def take(self, record: Record, sound: Sound | None = None) -> None:
        self._hand_out(Findings(record, self._events.add(record, record.scores or {})), sound)

    def interrupt(self) -> None:
        """Ends what is open, because the input has stopped. More records may follow."""
        if events := self._events.close():
            self._hand_out(Findings(events=events))

    def _hand_out(self, scored: Findings, sound: Sound | None = None) -> None:
        findings = scored
        if scored.record and not self._settings.scores:
            findings = replace(scored, record=scored.record.model_copy(update={"scores": None}))
        for sink in self.sinks:
            sink.take(scored if sink.wants_scores else findings)
            if sound and sink.wants_sound:
                sink.take_sound(sound, findings)

"""The far end of the pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from typing_extensions import Self

from geoat_edge.core.messages import Alert, Event, Health, Record
from geoat_edge.sources.source import Window


@dataclass(frozen=True)
class Findings:
    """What one window brought, as it is published. Events and alerts can also end without a window."""

    record: Record | None = None
    events: Sequence[Event] = ()
    alerts: Sequence[Alert] = ()

    def messages(self, topic: str) -> Sequence[Record | Event | Alert]:
        if topic == "windows":
            return [self.record] if self.record else []
        return self.events if topic == "events" else self.alerts


@dataclass(frozen=True)
class Sound:
    """A window with the score of every class, the withheld ones too."""

    window: Window
    scores: Mapping[str, float]
    thresholds: Mapping[str, float]  # in force, and only of the classes that are published
    model_thresholds: Mapping[str, float]
    coarsen: float | None


class Sink:
    """A context manager that overrides what it needs. While the node runs, no method waits for a network."""

    wants_scores = False  # in each record, even without --scores
    wants_sound = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def take(self, findings: Findings) -> None:
        pass

    def take_sound(self, sound: Sound, findings: Findings) -> None:
        """After `take`, and only with `wants_sound`."""

    def take_health(self, health: Health) -> None:
        pass

    def take_labels(self, labels: Sequence[str]) -> None:
        """The classes that records may name: before the first window, and when they change."""

    def take_rules(self, names: Sequence[str]) -> None:
        """The rules that alerts may name: before the first window, and when they change."""

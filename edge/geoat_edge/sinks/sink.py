"""The far end of the pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass

from geoat_edge.core.messages import Event, Health, Record


@dataclass(frozen=True)
class Findings:
    """What one window brought, as it is published. Events can also end without a window."""

    record: Record | None = None
    events: Sequence[Event] = ()


class Sink:
    """A context manager that overrides what it needs. While the node runs, no method waits for a network."""

    def __enter__(self) -> "Sink":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def take(self, findings: Findings) -> None:
        pass

    def take_health(self, health: Health) -> None:
        pass

    def take_labels(self, labels: Sequence[str]) -> None:
        """The classes that records may name: at the start, and when they change."""

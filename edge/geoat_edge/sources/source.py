"""The near end of the pipeline."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from geoat_edge.core.messages import Calibration, Flag, Input, Record


@dataclass(frozen=True)
class Window:
    """Up to 10 s of one channel, at the source's own rate."""

    samples: np.ndarray
    rate: int
    started: float  # seconds: time.monotonic() when live, and from the file's start in a recording
    flags: tuple[Flag, ...] = ()  # what the source knows beyond the samples, such as `gap`
    calibration_db: float | None = None

    @property
    def duration_s(self) -> float:
        return len(self.samples) / self.rate


class LiveSource(Protocol):
    """Made as `Source(settings, faults)`. It keeps its own `microphone.*` faults in that register."""

    gaps: int
    dropped_windows: int
    input: Input | None
    calibration: Calibration | None

    @property
    def is_waiting_for_device(self) -> bool:
        """No window is to be expected, and the source keeps trying."""

    def __enter__(self) -> "LiveSource": ...

    def __exit__(self, *_: object) -> None: ...

    def next_window(self, timeout_s: float) -> Window | None: ...

    def review(self, record: Record) -> None:
        """Shows the source the levels and flags of its last window, by which it judges its own state."""

    def stop(self) -> None:
        """Ends capture. `next_window` then gives what is left."""

    def recent_level(self) -> float | None:
        """The LAeq in dBFS of the last moment, for a level meter."""

"""Cutting a live stream into windows that never span lost audio, and timing them by sample count."""

import math
from dataclasses import dataclass

import numpy as np

from geoat_edge.core.messages import WINDOW_S

SHORTEST_TAIL_S = 1
# Blocks that stay this far behind the sample count for this long were not buffered: audio is missing.
LATE_S = 0.3
CATCH_UP_S = 2.0
# Arrival times wobble by this much. Beyond it, the sound card's clock has drifted.
JITTER_S = 0.02


@dataclass(frozen=True)
class Block:
    samples: np.ndarray
    arrived: float  # time.monotonic()
    after_loss: bool = False


@dataclass(frozen=True)
class LiveWindow:
    samples: np.ndarray
    rate: int
    device: str
    started: float  # time.monotonic()
    after_gap: bool

    @property
    def duration_s(self) -> float:
        return len(self.samples) / self.rate


class WindowCutter:
    """A block's origin is its arrival time less the length of the stream up to its end.

    Delays only ever add to that, so the earliest recent origin is the time of the stream's first sample.
    """

    def __init__(self, rate: int, device: str, after_gap: bool = False) -> None:
        self.gaps = 0
        self._rate = rate
        self._device = device
        self._restart(after_gap)

    def _restart(self, after_gap: bool) -> None:
        self._after_gap = after_gap
        self._pending: list[np.ndarray] = []
        self._late: list[Block] = []
        self._received = self._cut = 0
        self._origin: float | None = None
        self._earliest = self._earliest_before = math.inf

    def add(self, block: Block) -> list[LiveWindow]:
        """The windows that this block completes, or that a loss of audio before it cuts short."""
        windows = self._break() if block.after_loss else []
        self._late.append(block)
        received = self._received + sum(len(late.samples) for late in self._late)
        origin = block.arrived - received / self._rate
        if origin > min(self._earliest, self._earliest_before) + LATE_S:
            if block.arrived - self._late[0].arrived < CATCH_UP_S:
                return windows
            late = self._late
            return windows + self._break() + [window for held in late for window in self.add(held)]
        self._earliest = min(self._earliest, origin)
        self._pending += [late.samples for late in self._late]
        self._late, self._received = [], received
        while self._received - self._cut >= WINDOW_S * self._rate:
            windows.append(self._take(WINDOW_S * self._rate))
        return windows

    def finish(self) -> list[LiveWindow]:
        """What is left, if it is long enough to tag."""
        left = self._received - self._cut
        return [self._take(left)] if left >= SHORTEST_TAIL_S * self._rate else []

    def _break(self) -> list[LiveWindow]:
        windows = self.finish()
        self.gaps += 1
        self._restart(after_gap=True)
        return windows

    def _take(self, size: int) -> LiveWindow:
        earliest = self._earliest if self._earliest < math.inf else self._earliest_before
        origin = earliest if self._origin is None else self._origin
        self._origin = min(max(origin, earliest - JITTER_S), earliest + JITTER_S)
        samples = np.concatenate(self._pending)
        started = self._origin + self._cut / self._rate
        window = LiveWindow(samples[:size], self._rate, self._device, started, self._after_gap)
        self._pending, self._after_gap = [samples[size:].copy()], False
        self._cut += size
        self._earliest, self._earliest_before = math.inf, earliest
        return window

"""Cutting a live stream into windows that never span lost audio, and timing them by sample count."""

import math
from dataclasses import dataclass

import numpy as np

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.messages import WINDOW_S

SHORTEST_TAIL_S = 1
# Arrival times wobble by this much. Beyond it, the sound card's clock has drifted.
JITTER_S = 0.02
LONGEST_BURST_S = 60


@dataclass(frozen=True)
class Pace:
    """Blocks that stay `late_s` behind the count for `catch_up_s` were not buffered: audio is lost."""

    late_s: float
    catch_up_s: float
    bursts: bool  # whether it may open with old audio, which has no time until the stream has slowed down


SOUND_CARD = Pace(late_s=0.3, catch_up_s=2, bursts=False)
NETWORK = Pace(late_s=1, catch_up_s=5, bursts=True)


@dataclass(frozen=True)
class Block:
    samples: np.ndarray
    arrived: float  # time.monotonic()
    after_loss: bool = False


@dataclass(frozen=True)
class Stretch:
    """A window's worth of a stream, with all of its channels."""

    samples: np.ndarray
    started: float  # time.monotonic()
    after_gap: bool


class WindowCutter:
    """A block's origin is its arrival time less the length of the stream up to its end.

    Delays only ever add to that, so the earliest recent origin is the time of the stream's first sample.
    """

    def __init__(self, rate: int, pace: Pace = SOUND_CARD, after_gap: bool = False) -> None:
        self.gaps = 0
        self._rate = rate
        self._pace = pace
        self._restart(after_gap)

    def _restart(self, after_gap: bool) -> None:
        self._after_gap = after_gap
        self._pending: list[np.ndarray] = []
        self._late: list[Block] = []
        self._received = self._cut = 0
        self._origin: float | None = None
        self._earliest = self._earliest_before = math.inf
        self._in_burst, self._burst_seen = self._pace.bursts, (math.inf, 0.0)

    def add(self, block: Block) -> list[Stretch]:
        """The windows that this block completes, or that a loss of audio before it cuts short."""
        windows = self._break() if block.after_loss else []
        self._late.append(block)
        received = self._received + sum(len(late.samples) for late in self._late)
        origin = block.arrived - received / self._rate
        if origin > min(self._earliest, self._earliest_before) + self._pace.late_s:
            if block.arrived - self._late[0].arrived < self._pace.catch_up_s:
                return windows
            late = self._late
            return windows + self._break() + [window for held in late for window in self.add(held)]
        self._earliest = min(self._earliest, origin)
        self._pending += [late.samples for late in self._late]
        self._late, self._received = [], received
        if self._in_burst and self._burst_goes_on(origin, block.arrived):
            return windows
        while self._received - self._cut >= WINDOW_S * self._rate:
            windows.append(self._take(WINDOW_S * self._rate))
        return windows

    def finish(self) -> list[Stretch]:
        """What is left, if it is long enough to tag."""
        left = 0 if self._in_burst else self._received - self._cut
        return [self._take(left)] if left >= SHORTEST_TAIL_S * self._rate else []

    def _burst_goes_on(self, origin: float, now: float) -> bool:
        """It is over when the origin has stopped falling for a second."""
        lowest, since = self._burst_seen
        if origin < lowest - self._pace.late_s / 4:
            self._burst_seen = origin, now
        elif now - since >= 1:
            self._in_burst = False
        if self._in_burst and self._received > LONGEST_BURST_S * self._rate:
            raise ServiceError(
                "the stream is faster than real time; tag a recording with `geoat-edge replay`"
            )
        return self._in_burst

    def _break(self) -> list[Stretch]:
        windows = self.finish()
        self.gaps += 1
        self._restart(after_gap=True)
        return windows

    def _take(self, size: int) -> Stretch:
        earliest = self._earliest if self._earliest < math.inf else self._earliest_before
        origin = earliest if self._origin is None else self._origin
        self._origin = min(max(origin, earliest - JITTER_S), earliest + JITTER_S)
        samples = np.concatenate(self._pending)
        started = self._origin + self._cut / self._rate
        window = Stretch(samples[:size], started, self._after_gap)
        self._pending, self._after_gap = [samples[size:].copy()], False
        self._cut += size
        self._earliest, self._earliest_before = math.inf, earliest
        return window

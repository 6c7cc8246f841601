"""Cutting decoded sound into windows, on a grid from the recording's start that damage never shifts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from geoat_edge.audio.channels import pick_channel, usual_channel
from geoat_edge.audio.recording import Decoded, as_float
from geoat_edge.audio.windows import SHORTEST_TAIL_S
from geoat_edge.core.messages import WINDOW_S

# Full scale is 1. Far above it, a float file is damaged, and squares of its samples would overflow.
MAX_SAMPLE = 1e10


@dataclass(frozen=True)
class Excerpt:
    """One channel's longest unbroken sound in one step of the grid."""

    number: int
    offset_s: float
    samples: np.ndarray
    timed: bool  # False after a loss of unknown length
    damaged_at_s: float | None  # where sound is first missing from this step
    cause: str | None = None  # of that, where it is known and is no damage

    def is_worth_tagging(self, rate: int) -> bool:
        is_whole_file = self.number == 0 and self.damaged_at_s is None
        return len(self.samples) >= (1 if is_whole_file else SHORTEST_TAIL_S * rate)


def is_sound(frames: np.ndarray) -> bool:
    return frames.dtype == np.int16 or bool(frames.min() > -MAX_SAMPLE and frames.max() < MAX_SAMPLE)


class _Step:
    def __init__(self, number: int, rate: int) -> None:
        self.number, self._rate = number, rate
        self.start, self.end = number * WINDOW_S * rate, (number + 1) * WINDOW_S * rate
        self._frames = np.empty((0, 1), np.float32)
        self._runs: list[list[int]] = []  # where each starts and ends
        self._untimed_from = self.end

    def add(self, at: int, frames: np.ndarray, timed: bool) -> None:
        if not self._runs:
            self._frames = np.empty((self.end - self.start, frames.shape[1]), np.float32)
        if not self._runs or self._runs[-1][1] != at:
            self._runs.append([at, at])
        as_float(frames, out=self._frames[at - self.start : at - self.start + len(frames)])
        self._runs[-1][1] += len(frames)
        if not timed:
            self._untimed_from = min(self._untimed_from, at)

    def longest_run(self) -> tuple[int, np.ndarray]:
        start, end = max(self._runs, key=lambda run: run[1] - run[0], default=(self.start, self.start))
        return start, self._frames[start - self.start : end - self.start]

    def excerpt(self, samples: np.ndarray, start: int, due: int) -> Excerpt:
        whole_to = self._runs[0][1] if self._runs and self._runs[0][0] == self.start else self.start
        if self.start < self._untimed_from < whole_to:
            whole_to = self._untimed_from
        damaged_at_s = whole_to / self._rate if whole_to < min(due, self.end) else None
        return Excerpt(self.number, start / self._rate, samples, start < self._untimed_from, damaged_at_s)


def cut_excerpts(
    blocks: Iterable[Decoded], rate: int, first: int, due: int, asked: int | None, usual: int | None
) -> Iterator[Excerpt]:
    """One for each step from number `first` on, as soon as it is complete.

    Sound that ends before frame `due` is damaged. Without a `usual` channel, the first step chooses it.
    """
    for step, reached in _steps(blocks, rate, first, due):
        start, frames = step.longest_run()
        if not usual and frames.shape[1] > 1:
            usual = usual_channel(np.array_split(frames, max(len(frames) // rate, 1)), rate)
        samples = pick_channel(frames, rate, asked, usual)[0] if len(frames) else frames[:, 0]
        excerpt = step.excerpt(samples, start, reached)
        del step, frames  # the other channels are not held while this one is tagged
        yield excerpt


def _steps(blocks: Iterable[Decoded], rate: int, first: int, due: int) -> Iterator[tuple[_Step, int]]:
    """Each step, and the frame that the recording is known to reach."""
    steps = [_Step(first, rate)]

    def advance() -> _Step:
        steps.append(_Step(steps[0].number + 1, rate))
        return steps.pop(0)

    reached = 0
    for at, frames, timed in blocks:
        reached = at + len(frames)
        is_kept = len(frames) and is_sound(frames)
        while steps[0].start < reached:
            start, end = max(at, steps[0].start), min(reached, steps[0].end)
            if is_kept and start < end:
                steps[0].add(start, frames[start - at : end - at], timed)
            if reached < steps[0].end:
                break
            yield advance(), reached
    while steps[0].start < max(reached, due):
        yield advance(), max(reached, due)

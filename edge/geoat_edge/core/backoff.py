"""Growing pauses between tries."""

import random


class Backoff:
    """Each pause doubles, up to `longest_s`. `jitter` shortens it at random, so that a fleet spreads out."""

    def __init__(self, first_s: float, longest_s: float, jitter: float = 0) -> None:
        self._first_s, self._longest_s, self._jitter = first_s, longest_s, jitter
        self._next_s = first_s

    def next_s(self) -> float:
        pause_s, self._next_s = self._next_s, min(2 * self._next_s, self._longest_s)
        return pause_s * (1 - self._jitter * random.random())

    def reset(self) -> None:
        self._next_s = self._first_s

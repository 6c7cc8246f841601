"""How fast a broker takes messages."""

import math
import time
from collections import deque

# MQTT 5's ways to say "slow down", in an acknowledgement or as the reason for hanging up.
SLOW_DOWN = ("Quota exceeded", "Message rate too high", "Server busy")
PAUSE_S = 1.0
BACK_TO = 0.8
# The share by which the rate grows in a second. A limit that costs a connection is tried less often.
GROWTH, CAUTIOUS_GROWTH, FREE_GROWTH = 0.04, 0.004, 0.7
# This far above the last limit without a complaint, that limit has gone.
LIMIT_GONE = 1.4
BUSY_PER_S = 20
LOSSES_WITHIN_S = 300.0


class Pace:
    """No limit until the broker objects. Then a little under what it took in a second, creeping up again."""

    def __init__(self) -> None:
        self._per_s = self._limit_per_s = math.inf
        self._growth, self._next_at = GROWTH, 0.0
        self._accepted_at: deque[float] = deque()
        self._peak_per_s = 0
        self._sent_since_slowing = True
        self._last_loss = -math.inf

    def wait_s(self) -> float:
        return max(0, self._next_at - time.monotonic())

    def sent(self) -> None:
        # A thread that wakes late may catch up a little.
        self._next_at = max(self._next_at, time.monotonic() - 0.05) + 1 / self._per_s
        self._sent_since_slowing = True

    def accepted(self) -> None:
        self._accepted_at.append(now := time.monotonic())
        while self._accepted_at[0] < now - 1:
            self._accepted_at.popleft()
        self._peak_per_s = max(self._peak_per_s, len(self._accepted_at))
        self._per_s += FREE_GROWTH if self._per_s > LIMIT_GONE * self._limit_per_s else self._growth

    def slow_down(self, growth: float = GROWTH) -> None:
        """All that was in flight together counts as one objection."""
        if self._sent_since_slowing:
            self._limit_per_s = max(1, min(self._per_s, self._peak_per_s or self._per_s))
            if self._limit_per_s == math.inf:
                self._limit_per_s = BUSY_PER_S
            self._per_s = BACK_TO * self._limit_per_s
            self._growth = growth if self._limit_per_s > BUSY_PER_S else GROWTH
            self._next_at = time.monotonic() + PAUSE_S
            self._peak_per_s, self._sent_since_slowing = 0, False

    def connection_lost(self, with_messages_in_flight: bool) -> None:
        """Some brokers just hang up on a fast sender, or stop answering it. Once may be chance."""
        if with_messages_in_flight and self._peak_per_s >= BUSY_PER_S:
            if time.monotonic() - self._last_loss < LOSSES_WITHIN_S:
                self.slow_down(CAUTIOUS_GROWTH)
            self._last_loss = time.monotonic()
            self._next_at = self._last_loss + PAUSE_S
        self._peak_per_s = 0

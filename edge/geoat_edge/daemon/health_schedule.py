"""When health goes out. Each minute, it would be a fifth of a node's data, and nearly always say the same."""

import math
from collections.abc import Callable

from geoat_edge.core.messages import WINDOW_S, Health

MINUTE_S = 60
# After a start, a new model or new settings, someone is watching.
WATCHED_S = 30 * MINUTE_S
# A few messages are always on their way.
QUEUE_STEP = 10
_DRIFTING = {
    *("time", "uptime_s", "windows", "last_window_age_s", "latency_ms", "fix_age_s", "context"),
    *("map_coverage", "unknown_tags", "memory_mb", "temperature_c", "delivery"),
}


class HealthSchedule:
    def __init__(self, every_s: float, health: Callable[[], Health]) -> None:
        self._every_s, self._health = every_s, health
        self._setup: object = None
        self._state: object = None
        self._news: object = None
        self._looked = self._sent = self._watched_until = -math.inf

    def due(self, now: float, setup: object, state: object) -> Health | None:
        """At once if `setup` or `state` has changed, other news within a minute, and else each `every_s`."""
        if setup != self._setup:
            self._watched_until = now + WATCHED_S
        has_changed = (setup, state) != (self._setup, self._state)
        if not has_changed and now < min(self._looked + MINUTE_S, self._sent + self._every_s):
            return None
        health, self._setup, self._state, self._looked = self._health(), setup, state, now
        news = _news(health)
        # Without records, health is the only sign of life.
        is_silent = health.last_window_age_s is None or health.last_window_age_s > 2 * WINDOW_S
        is_quiet = now >= self._watched_until and now < self._sent + self._every_s and not is_silent
        if is_quiet and not has_changed and news == self._news:
            return None
        self._sent, self._news = now, news
        return health


def _news(health: Health) -> object:
    link = health.delivery
    return health.model_dump(exclude=_DRIFTING), link and (link.queued // QUEUE_STEP, link.dropped)

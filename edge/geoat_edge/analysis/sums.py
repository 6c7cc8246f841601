"""The roll-ups of one selection: stored ones where they fit, and the windows themselves for the rest."""

import math
from dataclasses import dataclass

from geoat_edge.analysis import rollups
from geoat_edge.analysis.calendar import DAY_S, HOUR_S
from geoat_edge.analysis.selection import Selection, Source
from geoat_edge.analysis.windows import MEASURED
from geoat_edge.core.messages import WINDOW_S

STEPS_S = (60, 300, 900, 1800, HOUR_S, 3 * HOUR_S, 6 * HOUR_S, DAY_S)
# More windows than this are slow to read, where there are roll-ups.
_MAX_WINDOWS = 100_000


def decibels(energy: str = "sum(energy)", seconds: str = "sum(seconds)") -> str:
    """SQL for an energy mean."""
    return f"(10 * log10(nullif({energy}, 0) / nullif({seconds}, 0)))"


def percent(part: str, whole: str) -> str:
    return f"round(100 * {part} / nullif({whole}, 0), 1)"


def is_large(source: Source, selection: Selection) -> bool:
    windows = len(selection.nodes) * (selection.last - selection.first) / WINDOW_S
    return source.rolled_up and windows > _MAX_WINDOWS


def step_for(span_s: float, at_most: float) -> int | None:
    """The shortest step of which there are few enough; None if single windows are."""
    wanted = span_s / at_most
    if wanted <= WINDOW_S:
        return None
    return next((step for step in STEPS_S if step >= wanted), math.ceil(wanted / DAY_S) * DAY_S)


def split(source: Source, selection: Selection, grain_s: int, edges: str) -> tuple[float, float]:
    """The whole grains in the period. The windows before and after them go to the table `edges`."""
    first = min(math.ceil(selection.first / grain_s) * grain_s, selection.last)
    last = max(math.floor(selection.last / grain_s) * grain_s, first)
    ends = [(a, b) for a, b in ((selection.first, first), (last, selection.last)) if a < b] or [(last, last)]
    parts = (f"SELECT {', '.join(MEASURED)} FROM {selection.windows(source, *end)}" for end in ends)
    source.db.execute(f"CREATE OR REPLACE TEMP TABLE {edges} AS {' UNION ALL '.join(parts)}")
    return first, last


@dataclass(frozen=True)
class Sums:
    """`tables` gives each roll-up as SQL to follow FROM. `windows` is None where they are too many."""

    source: Source
    selection: Selection
    tables: dict[str, str]
    windows: str | None

    @classmethod
    def of(
        cls, source: Source, selection: Selection, step_s: int | None, class_s: int | None = None
    ) -> "Sums":
        """They can be summed to local hours, and to steps of `step_s`; classes and moments, of `class_s`."""
        db, calendar = source.db, source.calendar
        if is_large(source, selection):
            windows = None
            first, last = split(source, selection, calendar.grain_s, "chosen")
            queries = {
                name: f"{query} UNION ALL BY NAME FROM {selection.rolled(source, name, first, last)}"
                for name, query in rollups.by_step("chosen", calendar.grain_s).items()
            }
            queries |= {name: f"FROM {by_day(source, selection, name)}" for name in ("runs", "places")}
            kept = ["spans"]
        else:
            windows = selection.windows(source)
            if source.rolled_up:
                db.execute(
                    f"CREATE OR REPLACE TEMP TABLE chosen AS SELECT {', '.join(MEASURED)} FROM {windows}"
                )
                windows = "chosen"
            queries = rollups.roll_ups(windows, calendar, selection.first, selection.last)
            queries |= rollups.by_step(windows, step_s and min(step_s, calendar.grain_s))
            if class_s:
                coarse = rollups.by_step(windows, min(class_s, calendar.grain_s))
                queries |= {name: coarse[name] for name in ("classes", "moments")}
            kept = list(rollups.BY_STEP)
        tables = {name: f"({query})" for name, query in queries.items()}
        for name in kept:
            tables[name] = f"chosen_{name}"
            db.execute(f"CREATE OR REPLACE TEMP TABLE {tables[name]} AS {queries[name]}")
        return cls(source, selection, tables, windows)

    def local(self, time: str = "t") -> str:
        return self.source.calendar.local(time, self.selection.first, self.selection.last)

    def stepped(self, relation: str, step_s: int | None) -> str:
        """The timed rows, with their `step` and about where it `opens`. Long steps follow the local clock."""
        if step_s is None:
            step = opens = "t"
        elif step_s <= self.source.calendar.grain_s:
            step = opens = f"floor(t / {step_s}) * {step_s}"
        else:
            step, opens = f"{self.local()} // {step_s}", f"t - {self.local()} % {step_s}"
        return f"(SELECT *, {step} AS step, {opens} AS opens FROM {relation} WHERE t IS NOT NULL)"


def by_day(source: Source, selection: Selection, name: str) -> str:
    """A stored roll-up for the whole days that the period touches."""
    return selection.rolled(source, name, selection.first // DAY_S * DAY_S, selection.last)

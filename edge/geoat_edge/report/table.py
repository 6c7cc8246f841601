"""Records as one compact array, so that a fleet's month fits in memory."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from geoat_edge.core.messages import is_deaf
from geoat_edge.report.reading import Names, Window

DAY_S = 86400
_ROW = np.dtype(
    [
        *[("id", "i8"), ("utc", "f8"), ("local", "f8"), ("duration", "f4")],
        *[
            ("LAeq", "f4"),
            ("LAFmax", "f4"),
            ("LA90", "f4"),
            ("lat", "f4"),
            ("lon", "f4"),
            ("calibrated", "?"),
        ],
        *[("node", "i4"), ("tags", "i4"), ("unsynced", "?"), ("faulty", "?"), ("clipped", "?")],
    ]
)
# Every zone changes its offset on a quarter hour.
_OFFSET_STEP_S = 900
_MAX_OFFSET_STEPS = 200_000
_LAST_TIME_S = 7_258_118_400  # the year 2200


@dataclass(frozen=True)
class Table:
    """`rows` names nodes and tag sets by index. `local` is wall-clock time, counted as if it were UTC."""

    rows: np.ndarray
    nodes: list[str]
    tag_sets: list[tuple[str, ...]]
    models: list[str]
    duplicates: int


def tabulate(windows: Iterable[Window], zone: tzinfo | None) -> Table:
    nodes: dict[str, int] = defaultdict(count().__next__)
    tag_sets: dict[tuple[str, ...], int] = defaultdict(count().__next__)
    models = set()

    @lru_cache(maxsize=1 << 14)
    def coded(names: Names) -> tuple[int, int, bool, bool, bool]:
        node, model, clock, labels, flags = names
        models.add(model)
        faulty = is_deaf(flags)
        return nodes[node], tag_sets[tuple(sorted(labels))], clock == "unsynced", faulty, "clipped" in flags

    def row(window: Window) -> tuple[Any, ...]:
        """numpy stores None as NaN."""
        key, names, (unit, start, *numbers) = window
        return (hash(key), start and start.timestamp(), math.nan, *numbers, unit == "dB SPL", *coded(names))

    rows = np.fromiter(map(row, windows), _ROW)
    firsts = np.sort(np.unique(rows["id"], return_index=True)[1])
    duplicates = len(rows) - len(firsts)
    rows = rows[firsts] if duplicates else rows
    rows["utc"][(rows["utc"] < 0) | (rows["utc"] > _LAST_TIME_S)] = math.nan
    rows["local"] = local_seconds(rows["utc"], zone)
    return Table(rows, list(nodes), list(tag_sets), sorted(models), duplicates)


def local_seconds(utc: np.ndarray, zone: tzinfo | None) -> np.ndarray:
    if zone is None:
        return utc
    steps, step_of = np.unique(np.nan_to_num(utc) // _OFFSET_STEP_S, return_inverse=True)
    offsets = [datetime.fromtimestamp(step * _OFFSET_STEP_S, zone).utcoffset() for step in steps]
    return utc + np.array([offset.total_seconds() if offset else 0 for offset in offsets])[step_of]


def local_stretches(first: float, last: float, zone: tzinfo | None) -> np.ndarray:
    """The local start and end of each stretch between clock changes, from `first` to `last` in UTC."""
    step = _OFFSET_STEP_S * math.ceil((last - first) / _OFFSET_STEP_S / _MAX_OFFSET_STEPS)
    times = np.append(first, np.arange(first // step + 1, last / step) * step)
    offsets = np.round(local_seconds(times, zone) - times)
    changes = np.flatnonzero(np.diff(offsets, prepend=np.inf))
    return np.column_stack([times[changes], np.append(times[changes[1:]], last)]) + offsets[changes, None]

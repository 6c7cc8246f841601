"""The numbers behind each chart, for any selection of a table's rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from geoat_edge.core.messages import WINDOW_S
from geoat_edge.maps.grid import METRES_PER_DEGREE
from geoat_edge.report.indicators import hour_of_day, mean_level, share
from geoat_edge.report.table import DAY_S, Table

MAX_CLASSES = 30
LOUD_SHARE = 0.1
_STEPS_S = (10, 30, 60, 300, 600, 1800, 3600, 7200, 10800, 21600, 43200, DAY_S)
_LOUDEST = 8
_SAME_MOMENT_S = 120

Chart = dict[str, Any]


def listed(values: Any, digits: int = 0) -> Any:
    """For JSON: rounded, with null for NaN."""
    values = np.round(np.asarray(values, float), digits)
    numbers = values if digits else np.nan_to_num(values).astype(np.int64)
    return np.where(np.isnan(values), np.array(None), numbers).tolist()


def middles(rows: np.ndarray) -> np.ndarray:
    return rows["local"] + rows["duration"] / 2


@dataclass(frozen=True)
class Bins:
    """Equal steps of local time, with the seconds that pass in each, which a clock change alters."""

    first: float
    step: int
    seconds: np.ndarray

    @classmethod
    def spanning(cls, first: float, last: float, at_most: int, stretches: np.ndarray) -> "Bins":
        wanted = (last - first) / at_most
        step = next((step for step in _STEPS_S if step >= wanted), int(-(-wanted // DAY_S)) * DAY_S)
        # Short steps follow the windows, and long ones the clock.
        origin = first if step <= 60 else first - first % min(step, DAY_S)
        edges = origin + step * np.arange(max(1, np.ceil((last - origin - WINDOW_S / 2) / step)) + 1)
        return cls(origin, step, np.sum([np.diff(edges.clip(*each)) for each in stretches], axis=0))

    def __len__(self) -> int:
        return len(self.seconds)

    def of(self, local: np.ndarray) -> np.ndarray:
        return ((local - self.first) // self.step).astype(int).clip(0, len(self) - 1)

    def coverage(self, rows: np.ndarray, nodes: int = 1) -> Any:
        heard = np.bincount(self.of(middles(rows)), rows["duration"], len(self))
        return listed(100 * share(heard, self.seconds * nodes).clip(0, 1))


class Classes:
    """The classes heard in some rows, commonest first."""

    def __init__(self, table: Table, rows: np.ndarray) -> None:
        seconds = np.bincount(rows["tags"], rows["duration"], len(table.tag_sets))
        sets_with: dict[str, list[int]] = {}
        for index in np.unique(rows["tags"]).tolist():
            for label in set(table.tag_sets[index]):
                sets_with.setdefault(label, []).append(index)
        self.labels = sorted(sets_with, key=lambda label: (-seconds[sets_with[label]].sum(), label))[
            :MAX_CLASSES
        ]
        self._is_in = np.zeros((len(self.labels), len(table.tag_sets)), bool)
        for is_in, label in zip(self._is_in, self.labels, strict=True):
            is_in[sets_with[label]] = True

    def percent(self, rows: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
        """For each class and group, the share of the time in which the class was heard."""
        tags, durations = rows["tags"].astype(np.intp), rows["duration"].astype(float)
        heard = [
            np.bincount(groups[has], durations[has], size) for has in (is_in[tags] for is_in in self._is_in)
        ]
        return 100 * share(np.reshape(heard, (len(heard), size)), np.bincount(groups, durations, size))


def timeline(rows: np.ndarray, classes: Classes, bins: Bins, nodes: int) -> Chart:
    groups, size = bins.of(middles(rows)), len(bins)
    peaks = np.full(size, np.nan, np.float32)
    np.fmax.at(peaks, groups, rows["LAFmax"])
    # Percentiles do not add up as energy does, so this is a plain mean of each window's.
    background = np.bincount(groups, rows["LA90"] * rows["duration"], size)
    return {
        "first": bins.first,
        "step": bins.step,
        "LAeq": listed(mean_level(rows, groups, size), 1),
        "LAFmax": listed(peaks, 1),
        "LA90": listed(share(background, np.bincount(groups, rows["duration"], size)), 1),
        "coverage": bins.coverage(rows, nodes),
        # Rounded up, so that one siren in a long step still shows.
        "classes": listed(np.ceil(classes.percent(rows, groups, size).round(4))),
    }


def by_hour(rows: np.ndarray, classes: Classes) -> Chart:
    hours = hour_of_day(rows)
    return {
        "LAeq": listed(mean_level(rows, hours, 24), 1),
        "classes": listed(classes.percent(rows, hours, 24), 1),
    }


def loud_mask(rows: np.ndarray) -> np.ndarray:
    """One node's loudest tenth of windows; none if all are equally loud."""
    limit = np.quantile(rows["LAeq"], 1 - LOUD_SHARE, method="higher")
    return (rows["LAeq"] >= limit) & (rows["LAeq"] > rows["LAeq"].min())


def sources(table: Table, rows: np.ndarray, classes: Classes, loud: np.ndarray) -> Chart:
    percent = classes.percent(rows, loud.astype(int), 2)
    untagged = np.array([not tags for tags in table.tag_sets])[rows["tags"]]
    durations = rows["duration"]
    nothing = 100 * share(np.bincount(loud, durations * untagged, 2), np.bincount(loud, durations, 2))
    return {
        "loud": listed(percent[:, 1], 1),
        "rest": listed(percent[:, 0], 1),
        "untagged": listed(nothing, 1),
        "from": listed(rows["LAeq"][loud].min() if loud.any() else np.nan, 1),
    }


def loudest(table: Table, rows: np.ndarray) -> list[Chart]:
    """The highest LAFmax values, each from a different moment."""
    candidates = np.argsort(-rows["LAFmax"], kind="stable")[: 100 * _LOUDEST]
    chosen: list[Any] = []
    for row in rows[candidates]:
        if not any(
            row["node"] == old["node"] and abs(row["local"] - old["local"]) < _SAME_MOMENT_S for old in chosen
        ):
            chosen.append(row)
        if len(chosen) == _LOUDEST:
            break
    return [
        {
            "time": listed(row["local"]),
            "node": table.nodes[row["node"]],
            "LAFmax": listed(row["LAFmax"], 1),
            "clipped": bool(row["clipped"]),
            "tags": table.tag_sets[row["tags"]],
        }
        for row in chosen
    ]


def metres(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """East and north of the first row, on a plane that also holds across the antimeridian."""
    lat, lon = rows["lat"].astype(float), rows["lon"].astype(float)
    east = ((lon - lon[0] + 180) % 360 - 180) * np.cos(np.radians(lat[0]))
    return east * METRES_PER_DEGREE, (lat - lat[0]) * METRES_PER_DEGREE


def route(rows: np.ndarray, classes: Classes, at_most: int) -> Chart:
    """Levels in the smallest square cells, from 10 m up, of which there are few enough."""
    east, north = metres(rows)
    cell_m = 10
    while True:
        keys = np.round(east / cell_m).astype(np.int64) * 2**32 + np.round(north / cell_m).astype(np.int64)
        _, firsts, cells = np.unique(keys, return_index=True, return_inverse=True)
        if len(firsts) <= at_most:
            break
        cell_m *= 2
    heard = np.nan_to_num(classes.percent(rows, cells, len(firsts)))
    # A first row of zeros stands for "no class", and wins where nothing was heard.
    commonest = np.vstack([np.zeros(len(firsts)), heard]).argmax(axis=0) - 1
    return {
        "cell_m": cell_m,
        "lat": listed(rows["lat"][firsts], 5),
        "lon": listed(rows["lon"][firsts], 5),
        "LAeq": listed(mean_level(rows, cells, len(firsts)), 1),
        "commonest": commonest.tolist(),
    }

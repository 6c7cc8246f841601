"""Dividing a data set 70/15/15: by whole sites, by clip as the paper does, or as its split files say."""

import csv
import logging
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoat_edge.core.errors import InputError
from geoat_edge.sinks.files.rows import as_text, from_text
from geoat_train.data.atbench import CLASS_LABELS
from geoat_train.data.clips import Clip, Dataset, refuse_if_any, targets_of
from geoat_train.data.labels import folded
from geoat_train.data.spreadsheet import read_rows
from geoat_train.documents import write_json
from geoat_train.settings import Protocol

log = logging.getLogger(__name__)

PARTS = ("train", "validation", "test")
SHARES = np.array([0.7, 0.15, 0.15])
MIN_CLIPS = 10
SPOT_M = 50  # a phone's fixes scatter by up to half of this
EARTH_RADIUS_M = 6_371_000


@dataclass(frozen=True)
class Split:
    protocol: Protocol
    ids: dict[str, list[str]]  # by part

    def clips(self, data: Dataset) -> dict[str, list[Clip]]:
        by_id = {clip.id: clip for clip in data.clips}
        return {part: [by_id[name] for name in self.ids[part]] for part in PARTS}


def find_split_dir(source: Path, given: Path | None) -> Path | None:
    if given:
        if not ((given / "split_1").is_dir() or (given / "train.csv").is_file()):
            raise InputError(f"{given} has no split_1 folder and no train.csv")
        return given
    folders = [source.parent / name for name in ("", "splits", "data_splits")]
    return next((folder for folder in folders if (folder / "split_1").is_dir()), None)


def make_split(
    data: Dataset, seed: int, protocol: Protocol | None = None, split_dir: Path | None = None
) -> Split:
    folder = find_split_dir(data.source, split_dir)
    protocol = protocol or ("files" if folder else "site")
    if protocol == "files":
        if folder is None:
            raise InputError(f"there is no split_1 folder beside {data.source}; give --split-dir")
        numbered = (folder / "split_1").is_dir()
        return Split(protocol, _read_files(data, folder / f"split_{seed}" if numbered else folder))
    if len(data.clips) < MIN_CLIPS:
        raise InputError(
            f"{data.source} lists {len(data.clips)} clips, and a split needs at least {MIN_CLIPS}"
        )
    positives = targets_of(data.clips, data.labels) == 1
    parts = (
        _by_site(positives, sites_of(data.clips), seed) if protocol == "site" else _by_clip(positives, seed)
    )
    ids = {
        part: [data.clips[row].id for row in np.flatnonzero(parts == index)]
        for index, part in enumerate(PARTS)
    }
    return Split(protocol, ids)


def sites_of(clips: list[Clip]) -> np.ndarray:
    """A number for each clip's site. Copies of one sound always share it."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # A clip whose site is left blank joins a named one at its place.
    first: dict[Hashable, int] = {
        clip.pairs or clip.position: row for row, clip in enumerate(clips) if clip.site
    }
    links = _spots(clips)
    for row, clip in enumerate(clips):
        place = folded(clip.site or "") or clip.pairs or clip.position
        # A bus's recording passes through many sites, so a file is one only when nothing else is known.
        links += [
            (row, first.setdefault(key, row)) for key in (place or clip.path, ("sound", clip.digest or row))
        ]
    graph = coo_array((np.ones(len(links)), tuple(np.array(links).T)), shape=(len(clips), len(clips)))
    return connected_components(graph, directed=False)[1]


def _spots(clips: list[Clip]) -> list[tuple[int, int]]:
    """Links each unnamed clip to the first clip near it, since fixes of one spot often differ in a pair.

    Only first clips gather others; otherwise a bus's route would chain into one site.
    """
    from scipy.spatial import KDTree

    rows = sorted(
        (row for row, clip in enumerate(clips) if clip.position), key=lambda row: not clips[row].site
    )
    lat, lon = np.radians(np.array([clips[row].position for row in rows])).reshape(-1, 2).T
    points = EARTH_RADIUS_M * np.column_stack(
        [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    )
    tree = KDTree(points)
    free = {index for index, row in enumerate(rows) if not clips[row].site}
    links, asked = [], set()
    for index, row in enumerate(rows):
        if (index in free or clips[row].site) and clips[row].position not in asked:
            asked.add(clips[row].position)
            near = free.intersection(tree.query_ball_point(points[index], SPOT_M))
            free -= near
            links += [(row, rows[other]) for other in near]
    return links


def _by_site(positives: np.ndarray, sites: np.ndarray, seed: int) -> np.ndarray:
    """Hands sites out like seats to parties: each goes to the part that most lacks its labels and clips."""
    sizes = np.bincount(sites)
    if len(sizes) < len(PARTS):
        raise InputError(
            f"the clips come from {len(sizes)} site(s), and holding sites out needs {len(PARTS)}; "
            "name more sites, or split by clip with --split paper"
        )
    counts = np.zeros((len(sizes), positives.shape[1]))
    np.add.at(counts, sites, positives)
    shares = np.column_stack([counts / np.maximum(counts.sum(axis=0), 1), sizes / sizes.sum()])
    weights = shares * np.append(np.ones(positives.shape[1]), max(1, positives.shape[1] / 2))
    # Sites that hold much of some label tend to go first, while there is still room to balance them.
    order = np.argsort(np.random.default_rng(seed).exponential(size=len(sizes)) / shares.max(axis=1))
    held = np.zeros((len(PARTS), shares.shape[1]))
    part_of = np.zeros(len(sizes), dtype=int)
    for done, site in enumerate(order):
        fullness = (held + shares[site] / 2) @ weights[site] / SHARES
        empty = held[:, -1] == 0
        if len(order) - done <= empty.sum():
            fullness[~empty] = np.inf
        part_of[site] = fullness.argmin()
        held[part_of[site]] += shares[site]
    return part_of[sites]


def _by_clip(positives: np.ndarray, seed: int) -> np.ndarray:
    from iterstrat.ml_stratifiers import IterativeStratification

    random = np.random.RandomState(seed)
    order = random.permutation(len(positives))
    parts = np.empty(len(positives), dtype=int)
    parts[order] = IterativeStratification(positives[order], SHARES, random)
    return parts


def _read_files(data: Dataset, folder: Path) -> dict[str, list[str]]:
    known = {clip.id for clip in data.clips}
    seen: dict[str, str] = {}
    problems: list[str] = []
    for part in PARTS:
        path = folder / f"{part}.csv"
        if not path.is_file():
            raise InputError(f"{path}: no such file; the seed chooses the split_N folder")
        for line, row in read_rows(path, ("id",), ("id", "labels"), problems):
            name = from_text(row.get("id", ""))
            if name not in known:
                problems.append(f"{path}, line {line}: {data.source.name} has no clip {name!r}")
            elif seen.setdefault(name, part) != part:
                problems.append(f"{path}, line {line}: {name} is also in {seen[name]}.csv")
    refuse_if_any(problems, folder)
    if left_out := len(known) - len(seen):
        log.warning(f"{folder} leaves out {left_out} of the {len(known)} clips")
    return {part: [name for name, found in seen.items() if found == part] for part in PARTS}


def write_split(data: Dataset, split: Split, folder: Path) -> None:
    """In the format of Geo-ATBench's own."""
    folder.mkdir(parents=True)
    write_json(folder / CLASS_LABELS, data.labels)
    for part, clips in split.clips(data).items():
        with (folder / f"{part}.csv").open("w", encoding="utf-8", newline="") as file:
            rows = [(as_text(clip.id), as_text(",".join(sorted(clip.labels)))) for clip in clips]
            csv.writer(file).writerows([("id", "class_name"), *rows])

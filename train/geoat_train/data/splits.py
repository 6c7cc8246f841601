"""Dividing a data set 70/15/15: by whole sites, by clip as the paper does, or as its split files say."""

import csv
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoat_edge.core.errors import InputError
from geoat_edge.sinks.files.rows import as_text, from_text
from geoat_train.data.atbench import CLASS_LABELS
from geoat_train.data.clips import Clip, Dataset, refuse_if_any, targets_of
from geoat_train.data.sites import districts_of, overlapping, sites_of
from geoat_train.data.spreadsheet import read_rows
from geoat_train.documents import write_json
from geoat_train.settings import Protocol

log = logging.getLogger(__name__)

PARTS = ("train", "validation", "test")
SHARES = np.array([0.7, 0.15, 0.15])
MIN_CLIPS = 10
TOO_CLOSE = (
    "the clips without a site lie so close that their squares overlap across a split; "
    "name their sites, record further apart, or split by clip with --split paper"
)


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
    protocol = chosen_protocol(data, protocol, split_dir)
    if protocol == "files":
        if folder is None:
            raise InputError(f"there is no split_1 folder beside {data.source}; give --split-dir")
        numbered = (folder / "split_1").is_dir()
        return Split(protocol, _read_files(data, folder / f"split_{seed}" if numbered else folder))
    check_size(data)
    positives = targets_of(data.clips, data.labels) == 1
    parts = _by_district(data, positives, seed) if protocol == "site" else _by_clip(positives, seed)
    ids = {
        part: [data.clips[row].id for row in np.flatnonzero(parts == index)]
        for index, part in enumerate(PARTS)
    }
    return Split(protocol, ids)


def chosen_protocol(data: Dataset, protocol: Protocol | None, split_dir: Path | None) -> Protocol:
    return protocol or ("files" if find_split_dir(data.source, split_dir) else "site")


def check_size(data: Dataset) -> None:
    if len(data.clips) < MIN_CLIPS:
        raise InputError(
            f"{data.source} lists {len(data.clips)} clips, and a split needs at least {MIN_CLIPS}"
        )


def _by_district(data: Dataset, positives: np.ndarray, seed: int) -> np.ndarray:
    """Clips along the borders between the parts are in none, which is -1."""
    clips, side_m = data.clips, data.square.side_m
    parts = _by_site(positives, districts_of(clips, side_m), seed)
    for part in (1, 0):  # the test part loses none, and the training part can spare most
        rows = np.flatnonzero(parts == part)
        parts[rows[overlapping(clips, rows, np.flatnonzero(parts > part), side_m)]] = -1
    if not np.isin(range(len(PARTS)), parts).all():
        if any(clip.pairs for clip in clips):
            raise InputError(TOO_CLOSE)
        return _by_site(positives, sites_of(clips), seed)  # no square is read
    if left_out := (parts < 0).sum():
        log.warning(f"leaving out {left_out} clip(s) whose squares overlap those of held-out clips")
    return parts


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

"""Cross-validation, for data sets too small to give up a validation and a test part."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoat_edge.core.errors import InputError
from geoat_train.data.clips import Dataset
from geoat_train.data.sites import districts_of, overlapping, sites_of
from geoat_train.data.splits import TOO_CLOSE, check_size, chosen_protocol, make_split
from geoat_train.settings import Protocol

FOLDS = 5


@dataclass(frozen=True)
class Folds:
    """All arrays are rows of the data's clips."""

    protocol: Protocol
    rounds: list[tuple[np.ndarray, np.ndarray]]  # what is learnt from, and what is then scored
    final: np.ndarray  # what the model that is kept learns from

    @property
    def scored(self) -> np.ndarray:
        return np.sort(np.concatenate([held for _, held in self.rounds]))


def make_folds(data: Dataset, seed: int, protocol: Protocol | None, split_dir: Path | None) -> Folds:
    protocol = chosen_protocol(data, protocol, split_dir)
    if protocol == "files":
        row_of = {clip.id: row for row, clip in enumerate(data.clips)}
        train, validation, test = (
            np.array([row_of[name] for name in ids], dtype=int)
            for ids in make_split(data, seed, protocol, split_dir).ids.values()
        )
        taught = np.concatenate([train, validation])
        if not (len(taught) and len(test)):
            raise InputError(f"the split files of {data.source} must list clips to learn from and to test on")
        return Folds(protocol, [(taught, test)], taught)
    check_size(data)
    if protocol == "paper":
        rounds = _rounds(np.unique([clip.digest for clip in data.clips], return_inverse=True)[1], seed)
    else:
        rounds = _by_site(data, seed)
    if not rounds:
        raise InputError(
            "the clips come from 1 site, and holding sites out needs 2; "
            "name more sites, or split by clip with --split paper"
        )
    return Folds(protocol, rounds, np.arange(len(data.clips)))


def _by_site(data: Dataset, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    clips, side_m = data.clips, data.square.side_m
    rounds = [
        (taught[~overlapping(clips, taught, held, side_m)], held)
        for taught, held in _rounds(districts_of(clips, side_m), seed)
    ]
    if all(len(taught) for taught, _ in rounds):
        return rounds
    if any(clip.pairs for clip in clips):
        raise InputError(TOO_CLOSE)
    return _rounds(sites_of(clips), seed)  # no square is read


def _rounds(groups: np.ndarray, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The largest groups go first, each to the smallest fold."""
    sizes = np.bincount(groups)
    filled, fold_of = np.zeros(min(FOLDS, len(sizes))), np.zeros(len(sizes), dtype=int)
    for group in np.argsort(np.random.default_rng(seed).random(len(sizes)) - sizes):
        fold_of[group] = filled.argmin()
        filled[fold_of[group]] += sizes[group]
    held = [fold_of[groups] == fold for fold in range(len(filled))]
    return [(np.flatnonzero(~rows), np.flatnonzero(rows)) for rows in held if not rows.all()]

"""Shifting a fitted head's logits to suit real streets, and a sensor that runs all day."""

import numpy as np

from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_train.data.clips import UNSURE
from geoat_train.starter.sounds import COLUMNS, MAY_INCLUDE

THRESHOLD, URGENT_THRESHOLD = 0.5, 0.6
URGENT = ("Siren", "Explosion", "Shout or scream")
THRESHOLDS = {label: URGENT_THRESHOLD if label in URGENT else THRESHOLD for label in BUILT_IN_LABELS}
# An urgent class, or one without sounds, may be tagged on at most this share of scenes that do not hold it.
FALSE_TAG_SHARE = 0.002
# These two were chosen on the test data's `fit` clips that are not openly licensed, and so are never fitted
# on. A fit is too sure of itself; and real drills score lower than the synthesised ones that it knows.
SCALE = 0.75
UNFAMILIAR = np.array([1.0 if label == "Construction" else 0 for label in BUILT_IN_LABELS])
_FEWEST_CLIPS = 5
# A rare class is tagged a little before its chance reaches a half, or most of its sounds would be missed.
_LEAN = 0.25
_SHIFTS = np.linspace(-3, 3, 121)


def street_shifts(logits: np.ndarray, targets: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """One shift for each class that the recordings are labelled with, shared by what it may include.

    Real sounds are fainter than mixed ones, and some are far commoner. Each shift has a prior of N(0, 1).
    """
    shifts = np.zeros(len(BUILT_IN_LABELS))
    # Groups come first, so that a member with clips of its own has the last word.
    for name in sorted(COLUMNS, key=lambda name: name not in MAY_INCLUDE):
        family = np.isin(BUILT_IN_LABELS, [name, *MAY_INCLUDE.get(name, ())])
        present = targets[:, COLUMNS.index(name)] == 1
        counted = present | (targets[:, : len(family)][:, family] != UNSURE).all(axis=1)
        members = family & fitted
        if members.any() and min(present.sum(), (counted & ~present).sum()) >= _FEWEST_CLIPS:
            shifted = logits[counted][:, members].max(axis=1) + _SHIFTS[:, None]
            losses = np.logaddexp(0, np.where(present[counted], -shifted, shifted)).sum(axis=1)
            rarity = max(0, np.log(counted.sum() / present.sum() - 1))
            shifts[members] = _SHIFTS[(losses + _SHIFTS**2 / 2).argmin()] + _LEAN * rarity
    return shifts


def false_tag_limits(logits: np.ndarray, targets: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """The highest shift that each label may get."""
    limits = np.full(len(BUILT_IN_LABELS), np.inf)
    for column, (label, threshold) in enumerate(THRESHOLDS.items()):
        absent = targets[:, column] == 0
        if absent.any() and (label in URGENT or not fitted[column]):
            rare = np.quantile(logits[absent, column], 1 - FALSE_TAG_SHARE)
            limits[column] = np.log(threshold / (1 - threshold)) - rare
    return limits

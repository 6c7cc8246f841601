"""One class's precision and recall, and a better threshold if the clips show that there is one."""

import math
from typing import Any

import numpy as np

# Below this many, an interval spans most of the scale.
ENOUGH = 10
LEAST_GAIN = 0.03  # in F1
_Z = 1.96
_FOLDS, _LEAST_NODES = 5, 3
_THRESHOLDS = np.arange(2, 99) / 100


def share(hits: int, total: int) -> dict[str, Any]:
    """With Wilson's 95% interval. `value` is None where there are too few."""
    if total < ENOUGH:
        return {"hits": hits, "of": total, "value": None, "low": None, "high": None}
    centre, scale = hits + _Z**2 / 2, total + _Z**2
    margin = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4)
    low, high = max(0, (centre - margin) / scale), min(1, (centre + margin) / scale)
    return {"hits": hits, "of": total, "value": hits / total, "low": low, "high": high}


def suggestion(
    scores: np.ndarray, truth: np.ndarray, nodes: np.ndarray, present: float
) -> dict[str, float] | None:
    """The threshold with the best F1. It must beat the present one on clips that it was not chosen on."""
    if min(truth.sum(), (~truth).sum()) < ENOUGH:
        return None
    names, groups = np.unique(nodes, return_inverse=True)
    folds = (groups if len(names) >= _LEAST_NODES else np.arange(len(truth))) % _FOLDS
    tagged = np.zeros(len(truth), bool)
    for fold in np.unique(folds):
        out = folds == fold
        tagged[out] = scores[out] >= _best(scores[~out], truth[~out], present)
    before, after = float(_f1(scores >= present, truth)), float(_f1(tagged, truth))
    threshold = _best(scores, truth, present)
    # To tag every window needs no model.
    if after < max(before, float(_f1(np.ones_like(truth), truth))) + LEAST_GAIN or threshold == present:
        return None
    return {"threshold": threshold, "f1_now": before, "f1_expected": after}


def _best(scores: np.ndarray, truth: np.ndarray, present: float) -> float:
    """The middle of those that tie, which is the furthest from any clip's score."""
    if not truth.any():
        return present
    f1 = _f1(scores >= _THRESHOLDS[:, None], truth)
    best = _THRESHOLDS[f1 == f1.max()]
    return float(best[len(best) // 2])


def _f1(tagged: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return 2 * (tagged & truth).sum(axis=-1) / np.maximum(1, tagged.sum(axis=-1) + truth.sum())

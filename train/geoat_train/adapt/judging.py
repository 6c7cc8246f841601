"""The adapted model against the starter, on clips that it has not learnt from."""

from typing import Any

import numpy as np
from scipy.special import expit

from geoat_train.adapt.task import Task
from geoat_train.data.clips import UNSURE
from geoat_train.metrics import macro_map, summarise
from geoat_train.scoring import by_condition

_RESAMPLES = 200


def judge(
    task: Task, before: np.ndarray, after: np.ndarray, levels: np.ndarray, thresholds: dict[str, float]
) -> dict[str, Any]:
    """A run's metrics, from logits. `after` has a first axis of `place_variants`.

    The fold that holds the dog park learnt that dogs are rare, which would put its dogs below the other
    folds' silence. So clips are ranked without `levels`, the mean shift of each one's fold.
    """
    ranked = after - levels + levels.mean(axis=0)

    def named(marks: np.ndarray) -> list[str]:
        return [label for label, mark in zip(task.labels, marks, strict=True) if mark]

    def summary(logits: np.ndarray, order: np.ndarray, marks: np.ndarray) -> dict[str, Any]:
        targets, labels = task.targets[:, marks], named(marks)
        as_tagged = summarise(targets, expit(logits[:, marks]), labels, thresholds)
        return as_tagged | summarise(targets, expit(order[:, marks]), labels)

    labelled = (task.targets != UNSURE).any(axis=0) | task.learnt
    changed = task.learnt & ~task.new
    return {
        **by_condition([summary(own, order, labelled) for own, order in zip(after, ranked, strict=True)]),
        "before": summary(before, before, labelled & ~task.new) if (labelled & ~task.new).any() else None,
        "adaptation": {
            "changed": named(changed),
            "added": named(task.new),
            "unchanged": named(~task.learnt),
            "gain": _gain(task.targets[:, changed], before[:, changed], ranked[0][:, changed]),
        },
    }


def _gain(targets: np.ndarray, before: np.ndarray, after: np.ndarray) -> dict[str, float] | None:
    """Of macro mAP, with a 90% interval from resampling the clips."""
    if not (targets == 1).any():
        return None

    def gain(rows: np.ndarray) -> float:
        return macro_map(targets[rows], after[rows]) - macro_map(targets[rows], before[rows])

    samples = np.random.default_rng(0).integers(len(targets), size=(_RESAMPLES, len(targets)))
    low, high = np.quantile(list(map(gain, samples)), [0.05, 0.95]).tolist()
    return {"macro_map": gain(np.arange(len(targets))), "low": low, "high": high}

"""Multi-label metrics and thresholds. Targets are 1, 0 or UNSURE, and no figure counts an UNSURE cell."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score

from geoat_train.data.clips import UNSURE

DEFAULT_THRESHOLD = 0.5
MIN_POSITIVES = 3  # a threshold fitted to fewer is mostly noise


def _sure(targets: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return targets[targets != UNSURE], scores[targets != UNSURE]


def average_precision(targets: np.ndarray, scores: np.ndarray) -> float | None:
    """Over all cells at once; None without a positive."""
    return float(average_precision_score(*_sure(targets, scores))) if (targets == 1).any() else None


def roc_auc(targets: np.ndarray, scores: np.ndarray) -> float | None:
    return (
        float(roc_auc_score(*_sure(targets, scores)))
        if (targets == 1).any() and (targets == 0).any()
        else None
    )


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def macro_map(targets: np.ndarray, scores: np.ndarray) -> float:
    """The mean AP of the labels that occur."""
    return _mean(list(map(average_precision, targets.T, scores.T))) or 0.0


def micro_map(targets: np.ndarray, scores: np.ndarray) -> float:
    return average_precision(targets, scores) or 0.0


def _f1(targets: np.ndarray, found: np.ndarray, axis: int | None) -> np.ndarray:
    hits = (found & (targets == 1)).sum(axis=axis)
    return (
        2 * hits / np.maximum((found & (targets != UNSURE)).sum(axis=axis) + (targets == 1).sum(axis=axis), 1)
    )


def samples_f1(targets: np.ndarray, scores: np.ndarray) -> float:
    """The paper's F1: each clip's at a threshold of 0.5, averaged."""
    return float(_f1(targets, scores >= DEFAULT_THRESHOLD, axis=1).mean())


def summarise(
    targets: np.ndarray, scores: np.ndarray, labels: Sequence[str], thresholds: dict[str, float] | None = None
) -> dict[str, Any]:
    """F1, precision and recall are at `thresholds`, and are left out without them."""
    by_label = list(map(average_precision, targets.T, scores.T))
    summary: dict[str, Any] = {
        "clips": len(targets),
        "macro_map": _mean(by_label),
        "micro_map": average_precision(targets, scores),
        "macro_auc": _mean(list(map(roc_auc, targets.T, scores.T))),
        "micro_auc": roc_auc(targets, scores),
    }
    if thresholds:
        found = scores >= np.array([thresholds[label] for label in labels])
        summary["macro_f1"] = _mean(list(_f1(targets, found, axis=0)[(targets == 1).any(axis=0)]))
        summary["micro_f1"] = float(_f1(targets, found, axis=None))
        summary["samples_f1"] = samples_f1(targets, scores)
        hits = (found & (targets == 1)).sum(axis=0)
        tagged, present = (found & (targets != UNSURE)).sum(axis=0), (targets == 1).sum(axis=0)
        summary["precision"] = _shares(labels, hits, tagged)
        summary["recall"] = _shares(labels, hits, present)
        summary["f1"] = _shares(labels, 2 * hits, tagged + present)
    summary["ap"] = dict(zip(labels, by_label, strict=True))
    summary["positives"] = dict(zip(labels, (targets == 1).sum(axis=0).tolist(), strict=True))
    summary["negatives"] = dict(zip(labels, (targets == 0).sum(axis=0).tolist(), strict=True))
    return summary


def _shares(labels: Sequence[str], parts: np.ndarray, wholes: np.ndarray) -> dict[str, float | None]:
    return {
        label: float(part / whole) if whole else None
        for label, part, whole in zip(labels, parts, wholes, strict=True)
    }


def best_thresholds(targets: np.ndarray, scores: np.ndarray, labels: Sequence[str]) -> dict[str, float]:
    """For each label, the threshold with the best F1."""
    return dict(zip(labels, map(_best_threshold, targets.T, scores.T), strict=True))


def _best_threshold(targets: np.ndarray, scores: np.ndarray) -> float:
    if (targets == 1).sum() < MIN_POSITIVES:
        return DEFAULT_THRESHOLD
    precision, recall, cuts = precision_recall_curve(*_sure(targets, scores))
    best = np.argmax((precision * recall / np.maximum(precision + recall, 1e-12))[:-1])
    # Halfway down to the next score, so that a quantised model still finds the weakest clip.
    return float(cuts[best] + (cuts[best - 1] if best else 0)) / 2

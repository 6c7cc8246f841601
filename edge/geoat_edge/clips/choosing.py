"""Which windows may become clips, and which of them teach the most."""

import math
from collections.abc import Iterable, Mapping

VOICES = ("Speech", "Shout or scream", "Laughter", "Singing")
# A score is a hint from this share of the model's own threshold, which an order's thresholds do not move.
HINT_SHARE = 0.2


def voices_among(labels: Iterable[str]) -> list[str]:
    voices = {voice.casefold() for voice in VOICES}
    return [label for label in labels if label.casefold() in voices]


def hears_speech(labels: Iterable[str]) -> bool:
    return any(label.casefold() == "speech" for label in labels)


def has_hint(
    labels: Iterable[str],
    scores: Mapping[str, float],
    thresholds: Mapping[str, float],
    share: float = HINT_SHARE,
) -> bool:
    return any(not scores[label] < share * thresholds[label] for label in labels)  # NaN is a hint


def doubts(scores: Mapping[str, float], thresholds: Mapping[str, float]) -> dict[str, float]:
    """For each class that has a threshold: 1 at it, and towards 0 the further the odds are from it."""
    return {label: math.exp(-abs(_logit(scores[label]) - _logit(low))) for label, low in thresholds.items()}


def _logit(score: float) -> float:
    score = min(max(score, 1e-4), 1 - 1e-4)
    return math.log(score / (1 - score))

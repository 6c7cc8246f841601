"""Turning fitted logits into chances, and choosing thresholds for a sensor that runs all day."""

from collections.abc import Sequence

import numpy as np

from geoat_edge.core.labels import LABELS
from geoat_edge.model.starter.head import Head
from geoat_edge.model.starter.weights import Weights
from geoat_train.starter.clips import Clip

# A fit is too sure of itself. These were chosen on scenes of held-out recordings, and of left-out classes.
SCALE, SHIFT, TEXT_ONLY_SHIFT = 0.52, -1.4, -0.8
THRESHOLD, ALARM_THRESHOLD = 0.5, 0.6
ALARMS = ("Siren", "Explosion", "Shout or scream")
# A class without clips may pass its threshold on at most this share of scenes that do not hold it.
FALSE_TAG_SHARE = 0.005


def calibrated(
    arrays: Weights, logits: np.ndarray, scenes: Sequence[Sequence[Clip]], fitted: set[str]
) -> Head:
    """`logits` are those that `arrays` give for `scenes`. `fitted` are the labels that have clips."""
    thresholds = {label: ALARM_THRESHOLD if label in ALARMS else THRESHOLD for label in LABELS}
    shifts = np.full(len(LABELS), SHIFT)
    for column, (label, threshold) in enumerate(thresholds.items()):
        if label not in fitted:
            absent = [all(label not in clip.unsure for clip in clips) for clips in scenes]
            rare = SCALE * np.quantile(logits[absent, column], 1 - FALSE_TAG_SHARE)
            shifts[column] = min(TEXT_ONLY_SHIFT, np.log(threshold / (1 - threshold)) - rare)
    changed = {
        "mix": SCALE * arrays["mix"],
        "bias": SCALE * arrays["bias"] + shifts,
        "text_bias": np.asarray(SCALE * arrays["text_bias"]),  # for added classes
    }
    provenance = {
        "fitted_on": "CC0 and CC BY clips, credited in geoat's credits.tsv, and synthesised sound",
        "from_text_alone": [label for label in LABELS if label not in fitted],
        "place_prior": "model-written rules, not learned",
    }
    return Head(thresholds, provenance, arrays | changed)

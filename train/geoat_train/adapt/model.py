"""The starter with its change, as the trainer scores it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit

from geoat_edge.model.context import PairTable
from geoat_train.adapt.change import Change, shift
from geoat_train.adapt.place_table import places_of, rule_shifts
from geoat_train.adapt.start import Hearing, Start
from geoat_train.data.clips import Clip
from geoat_train.scoring import Scorer

_CLIPS_AT_ONCE = 256


def logits_of(hearing: Hearing, contexts: np.ndarray, table: PairTable, change: Change | None) -> np.ndarray:
    """Without a change, the starter's own."""
    labels = hearing.logits.shape[1]
    logits = hearing.logits + rule_shifts(contexts, labels)
    if change:
        logits += shift(change, hearing, places_of(contexts, table, labels))
    return logits.astype(np.float64)


@dataclass(frozen=True)
class Adapted:
    start: Start
    change: Change
    table: PairTable

    @property
    def label_count(self) -> int:
        return len(self.change["bias"])

    def scorer(self, cache_dir: Path | None = None) -> Scorer:
        def score(clips: Sequence[Clip], contexts: np.ndarray) -> np.ndarray:
            batches = []
            for first in range(0, len(clips), _CLIPS_AT_ONCE):
                rows = slice(first, first + _CLIPS_AT_ONCE)
                hearing = self.start.hear(clips[rows], self.label_count, cache_dir)
                batches.append(
                    [logits_of(hearing, own, self.table, self.change) for own in contexts[:, rows]]
                )
            return expit(np.concatenate(batches, axis=1))

        return score

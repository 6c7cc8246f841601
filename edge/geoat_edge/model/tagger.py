"""A loaded model: samples and a square's OSM pairs in, a score for each label out."""

import numpy as np

from geoat_edge.core.messages import WINDOW_S
from geoat_edge.model.backend import Backend
from geoat_edge.model.bundle import Bundle
from geoat_edge.model.logmel import LogMel


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """In float64, so that confident scores keep their order."""
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


class Tagger:
    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self.bundle = bundle
        self.backend = backend
        self.id = bundle.id
        self.unknown_pairs = 0  # in the last square
        self._logmel = LogMel(bundle.manifest.front_end, bundle.manifest.bandwidth_hz)
        self._table = bundle.pair_table()
        self._pairs: frozenset[str] = frozenset()
        self._context = self._table.unknown

    def scores(self, samples: np.ndarray, rate: int, pairs: frozenset[str] = frozenset()) -> np.ndarray:
        """Scores from 0 to 1, in the order of the bundle's labels. Without pairs, it goes by sound alone."""
        return self.scores_of(self.frames(samples, rate), pairs)

    def frames(self, samples: np.ndarray, rate: int) -> np.ndarray:
        return self._logmel(samples, rate)

    def scores_of(self, frames: np.ndarray, pairs: frozenset[str]) -> np.ndarray:
        if pairs != self._pairs:
            self._pairs, self._context = pairs, self._table.vector(pairs)
            self.unknown_pairs = len(self._table.missing(pairs))
        return sigmoid(self.backend.logits(frames, self._context))

    def warm_up(self) -> None:
        """Tag a window of noise, as it would come from a 48 kHz microphone."""
        self.scores(np.random.default_rng(0).random(WINDOW_S * 48000, dtype=np.float32) - 0.5, 48000)

"""The inputs of a bundle's known-answer test. Synthetic, since speech can be recovered from a log-mel."""

import numpy as np

from geoat_edge.core.messages import WINDOW_S
from geoat_edge.model.context import PairTable
from geoat_edge.model.logmel import LogMel

RATE = 48000


def known_inputs(logmel: LogMel, table: PairTable) -> tuple[np.ndarray, np.ndarray]:
    """A siren in an unknown place, and knocking in a place with many pairs."""
    time = np.arange(WINDOW_S * RATE) / RATE
    noise = np.random.default_rng(0).normal(size=len(time))
    phase = 2 * np.pi * np.cumsum(900 + 400 * np.sin(2 * np.pi * 0.4 * time)) / RATE
    siren = sum(0.1 / harmonic * np.sin(harmonic * phase) for harmonic in (1, 2, 3))
    knocking = 0.2 * noise * np.exp(-30 * (time % 0.7))
    frames = [logmel(sound + 0.003 * noise, RATE) for sound in (siren, knocking)]
    return np.stack(frames), np.stack([table.unknown, table.vector(table.pairs[::8])])


def extreme_sounds(logmel: LogMel) -> list[np.ndarray]:
    """A dead microphone and a clipping one, which FP16 must survive too."""
    clipping = np.random.default_rng(0).choice([-1.0, 1.0], WINDOW_S * RATE)
    return [logmel(sound, RATE) for sound in (np.zeros_like(clipping), clipping)]

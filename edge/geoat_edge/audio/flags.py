"""Signs in the samples that the input is broken."""

import numpy as np

from geoat_edge.core.messages import Flag

FLAT_RANGE = 2 / 32768  # one step either way at 16 bits
DEAD_OFFSET = 1e-3
CLIP_LEVEL = 0.99
CLIPPED_SHARE = 1e-3
RIPPLE = 0.04
PROBE_SAMPLES = 64


def input_flags(samples: np.ndarray) -> list[Flag]:
    low, high = float(samples.min()), float(samples.max())
    if high - low <= FLAT_RANGE:
        return ["dead" if abs(high) < DEAD_OFFSET else "stuck"]
    peak = max(high, -low)
    return ["clipped"] if peak >= CLIP_LEVEL and _is_clipped(np.abs(samples), peak) else []


def _is_clipped(sizes: np.ndarray, peak: float) -> bool:
    if peak <= 1:
        return bool(np.mean(sizes >= CLIP_LEVEL) >= CLIPPED_SHARE)
    # Floating point has room over full scale, so there only flat tops count: at the peak, or rippling
    # around full scale, where a lossy codec leaves them. A whole wave spends about as long just below.
    rippling = _held_share(np.abs(sizes - 1) < RIPPLE) - 4 * np.mean(np.abs(sizes - 1 + 3 * RIPPLE) < RIPPLE)
    return bool(max(_held_share(sizes == peak), rippling) >= CLIPPED_SHARE)


def _held_share(is_there: np.ndarray) -> float:
    """The share of samples that are there together with both of their neighbours."""
    return np.count_nonzero(is_there[:-2] & is_there[1:-1] & is_there[2:]) / len(is_there)


def repeats_itself(samples: np.ndarray) -> bool:
    """Whether a driver is replaying one buffer: no microphone gives the same varying samples twice."""
    data, width = samples.tobytes(), samples.itemsize
    peak = int(samples[: len(samples) // 2].argmax())
    start = peak * width
    period = data.find(data[start : start + PROBE_SAMPLES * width], start + width) - start
    return width < period <= len(data) // 2 and data[period:] == data[:-period]

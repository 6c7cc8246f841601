"""Signs in the samples that the input is broken."""

import numpy as np

from geoat_edge.core.messages import Flag

FLAT_RANGE = 2 / 32768  # one step either way at 16 bits
DEAD_OFFSET = 1e-3
CLIP_LEVEL = 0.99
CLIPPED_SHARE = 1e-3
PROBE_SAMPLES = 64


def input_flags(samples: np.ndarray) -> list[Flag]:
    low, high = float(samples.min()), float(samples.max())
    if high - low <= FLAT_RANGE:
        return ["dead" if abs(high) < DEAD_OFFSET else "stuck"]
    if max(high, -low) >= CLIP_LEVEL and np.mean(np.abs(samples) >= CLIP_LEVEL) >= CLIPPED_SHARE:
        return ["clipped"]
    return []


def repeats_itself(samples: np.ndarray) -> bool:
    """Whether a driver is replaying one buffer: no microphone gives the same varying samples twice."""
    data, width = samples.tobytes(), samples.itemsize
    peak = int(samples[: len(samples) // 2].argmax())
    start = peak * width
    period = data.find(data[start : start + PROBE_SAMPLES * width], start + width) - start
    return width < period <= len(data) // 2 and data[period:] == data[:-period]

"""The sound levels of one window. Nothing is carried from one window to the next."""

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np

from geoat_edge.audio.weighting import BLOCK, weighting
from geoat_edge.core.messages import Level

SILENCE_DBFS = -160.0
_MOST_ENERGY = 1e20  # a floating-point file can hold values whose squares overflow
_FAST_S = 0.125
_BAND_TAPER_S = 0.05
# Third-octave bands by nominal centre; the exact centres are 10 ** (n / 10) Hz, from n = 13 on.
BANDS = tuple(
    f"{hz * decade:g}" for decade in (1, 10, 100) for hz in (20, 25, 31.5, 40, 50, 63, 80, 100, 125, 160)
)
BANDS += ("20000",)
_BAND_EDGES_HZ = 10 ** ((12.5 + np.arange(len(BANDS) + 1)) / 10)


def measure(samples: np.ndarray, rate: int, offset_db: float | None = None, bands: bool = False) -> Level:
    """Levels in dBFS, or in dB SPL given the microphone's offset. DC is not sound, and is ignored."""
    count, scale = len(samples), 1.0
    blocks, z_energy = _centred_blocks(samples)
    if not z_energy < _MOST_ENERGY:
        scale = float(np.abs(samples).max())
        blocks, z_energy = _centred_blocks(samples / scale)
    a_by_block, c_energy, c_peak = weighting(rate).apply(blocks, count)
    fast = _fast_weighted(a_by_block, BLOCK / rate)
    fast.sort()
    la90, la10, highest = (
        float(fast[at]) / min(BLOCK, count) for at in (len(fast) // 10, len(fast) * 9 // 10, -1)
    )

    def decibels(power: float) -> float:
        return round(
            10 * math.log10(max(float(power) * scale**2, 10 ** (SILENCE_DBFS / 10))) + (offset_db or 0), 2
        )

    return Level(
        unit="dBFS" if offset_db is None else "dB SPL",
        LAeq=decibels(a_by_block.sum() / count),
        LCeq=decibels(c_energy / count),
        LZeq=decibels(z_energy / count),
        LAFmax=decibels(highest),
        LCpeak=decibels(c_peak**2),
        LA10=decibels(la10),
        LA90=decibels(la90),
        LAeq_1s=[round(decibels(power), 1) for power in _second_powers(a_by_block, count, rate)],
        bands={name: decibels(power) for name, power in _band_powers(blocks.ravel()[:count], rate).items()}
        if bands
        else None,
    )


def _centred_blocks(samples: np.ndarray) -> tuple[np.ndarray, float]:
    """Without DC, in rows of `BLOCK` that end in zeros; and their energy."""
    blocks = np.empty((-(-len(samples) // BLOCK), BLOCK), np.float32)
    blocks[-1] = 0
    is_constant = (
        samples[0] == samples[-1] and samples.min() == samples.max()
    )  # and must come to exactly zero
    np.subtract(samples, samples[0] if is_constant else dc_of(samples), out=blocks.ravel()[: len(samples)])
    return blocks, float(np.vdot(blocks, blocks))


def dc_of(samples: np.ndarray) -> float:
    """Their mean, in a third of the time that numpy takes."""
    whole = len(samples) // BLOCK * BLOCK
    sums = samples[:whole].reshape(-1, BLOCK) @ np.ones(BLOCK, samples.dtype)
    return float(sums.sum(dtype=np.float64) + samples[whole:].sum(dtype=np.float64)) / len(samples)


def _second_powers(energy_by_block: np.ndarray, count: int, rate: int) -> list[float]:
    """A second starts with the block that holds its first sample. The last may be short."""
    firsts = sorted({first // BLOCK for first in range(0, count, rate)})
    spans = pairwise([*(first * BLOCK for first in firsts), count])
    energies = np.add.reduceat(energy_by_block, firsts).tolist()
    return [energy / (end - start) for energy, (start, end) in zip(energies, spans, strict=True)]


def _fast_weighted(power: np.ndarray, step_s: float) -> np.ndarray:
    """The power that a meter set to F shows after each step."""
    gain, decay, starts, sizes = _meter(len(power), step_s)
    # The meter starts at the median of the first five 50 ms, so a bang at the very start counts only once.
    before = sorted(np.add.reduceat(power[: starts[-1] + sizes[-1]], starts) / sizes)
    shown = power * gain
    shown[0] += before[len(before) // 2]
    shown.cumsum(out=shown)
    shown *= decay
    return shown.astype(np.float32)  # which sorts faster


@lru_cache(maxsize=2)
def _meter(steps: int, step_s: float) -> tuple[np.ndarray, ...]:
    """Each step's weight, the decay since the start, and the starts and sizes of the opening's parts."""
    opening = range(min(steps, math.ceil(0.25 / step_s)))
    sizes = np.array([len(opening[part::5]) for part in opening[:5]])
    decay = np.exp(np.arange(1, steps + 1) * (-step_s / _FAST_S))
    return -math.expm1(-step_s / _FAST_S) / decay, decay, sizes.cumsum() - sizes, sizes


def _band_powers(signal: np.ndarray, rate: int) -> dict[str, float]:
    """The bands that lie wholly below half the rate."""
    # Without faded ends, the cut at each end would spread rumble over all the bands.
    fade = min(int(_BAND_TAPER_S * rate), len(signal) // 2)
    ramp = np.sin(np.pi / 2 * (np.arange(fade) + 0.5) / max(fade, 1)) ** 2
    seconds = -(-len(signal) // rate)
    padded = np.zeros(seconds * rate, np.float32)
    padded[: len(signal)] = signal
    padded[:fade] *= ramp
    padded[len(signal) - fade : len(signal)] *= ramp[::-1]
    kept = len(signal) - 2 * np.sum(1 - ramp**2)
    spectrum = np.fft.rfft(padded)
    edges = np.ceil(_BAND_EDGES_HZ[rate / 2 >= _BAND_EDGES_HZ] * seconds).astype(int)
    return {
        name: 2 * float(np.vdot(spectrum[low:high], spectrum[low:high]).real) / (len(padded) * kept)
        for name, low, high in zip(BANDS, edges, edges[1:], strict=False)
    }

"""The sound levels of one window. Nothing is carried from one window to the next."""

import math

import numpy as np

from geoat_edge.audio.weighting import BLOCK, weighting
from geoat_edge.core.messages import Level

SILENCE_DBFS = -160.0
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
    count, scale = len(samples), max(1.0, float(samples.max()), -float(samples.min()))
    # A floating-point file can hold values whose squares overflow.
    samples = samples / scale if scale > 1 else samples
    blocks = np.zeros((-(-count // BLOCK), BLOCK), np.float32)
    signal = blocks.ravel()[:count]
    # Taking the first sample off first leaves a constant signal at exactly zero.
    np.subtract(samples, samples[0], out=signal)
    signal -= signal.mean()

    a_energy, c_energy, c_peak, left = [], 0.0, 0.0, count
    for a, c in weighting(rate).apply(blocks):
        a.ravel()[left:] = c.ravel()[left:] = 0
        left -= a.size
        a_energy.append(np.einsum("ij,ij->i", a, a))
        c_energy += float(np.vdot(c, c))
        c_peak = max(c_peak, float(c.max()), -float(c.min()))
    a_by_block = np.concatenate(a_energy, dtype=np.float64)
    fast = np.sort(_fast_weighted(a_by_block / min(BLOCK, count), BLOCK / rate))

    def decibels(power: float) -> float:
        return round(
            10 * math.log10(max(float(power) * scale**2, 10 ** (SILENCE_DBFS / 10))) + (offset_db or 0), 2
        )

    return Level(
        unit="dBFS" if offset_db is None else "dB SPL",
        LAeq=decibels(a_by_block.sum() / count),
        LCeq=decibels(c_energy / count),
        LZeq=decibels(float(np.vdot(signal, signal)) / count),
        LAFmax=decibels(fast[-1]),
        LCpeak=decibels(c_peak**2),
        LA10=decibels(fast[len(fast) * 9 // 10]),
        LA90=decibels(fast[len(fast) // 10]),
        LAeq_1s=[round(decibels(power), 1) for power in _second_powers(a_by_block, count, rate)],
        bands={name: decibels(power) for name, power in _band_powers(signal, rate).items()}
        if bands
        else None,
    )


def _second_powers(energy_by_block: np.ndarray, count: int, rate: int) -> np.ndarray:
    """A second starts with the block that holds its first sample. The last may be short."""
    firsts = np.unique(np.arange(0, count, rate) // BLOCK)
    return np.add.reduceat(energy_by_block, firsts) / np.diff(firsts * BLOCK, append=count)


def _fast_weighted(power: np.ndarray, step_s: float) -> np.ndarray:
    """The power that a meter set to F shows after each step."""
    # The meter starts at the median of the first five 50 ms, so a bang at the very start counts only once.
    opening = power[: math.ceil(0.25 / step_s)]
    before = sorted(part.mean() for part in np.array_split(opening, min(5, len(opening))))
    growth = np.exp(np.arange(1, len(power) + 1) * (step_s / _FAST_S))
    added = np.cumsum(power * growth) * -math.expm1(-step_s / _FAST_S)
    return (before[len(before) // 2] + added) / growth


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

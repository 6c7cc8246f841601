"""What happens to a sound between its source and the model: distance, noise and the microphone."""

from typing import Any

import numpy as np
import soxr
from numpy.random import Generator
from scipy import fft

from geoat_edge.core.messages import WINDOW_S
from geoat_train.starter.sounds import RATE

LENGTH = WINDOW_S * RATE
HZ = fft.rfftfreq(LENGTH, 1 / RATE).astype(np.float32)
_OCTAVES = np.log2(np.maximum(HZ, 30) / 30)
_FRAME = 500
_THIRD_OCTAVES = np.unique(np.round(np.geomspace(100, 6300, 19) * _FRAME / RATE).astype(int))
_MU = 255  # of G.711, which cameras send


def gain(decibels: Any) -> Any:
    return 10 ** (decibels / 20)


def colour(rng: Generator, tilt: float, ripple: float, steps_an_octave: int = 1) -> np.ndarray:
    """A smooth random filter over HZ. `tilt` is in decibels an octave."""
    octaves = np.arange(0, 9, 1 / steps_an_octave)
    levels = gain(tilt * octaves + rng.normal(0, ripple, len(octaves)))
    return np.interp(_OCTAVES, octaves, levels).astype(np.float32)


def at_speed(samples: np.ndarray, octaves: float) -> np.ndarray:
    return soxr.resample(samples, RATE, round(RATE * 2**octaves, -2), "LQ")[:LENGTH]


def at_a_distance(track: np.ndarray, rng: Generator, far: bool) -> np.ndarray:
    """A far sound is duller, and mostly echo."""
    spectrum = fft.rfft(track) * colour(rng, tilt=rng.normal(-1 if far else -0.3, 1.4), ripple=3)
    if rng.random() < (0.8 if far else 0.3):
        decay_s = rng.uniform(0.4, 2) if far else rng.uniform(0.2, 1.5)
        echo = rng.standard_normal(RATE) * gain(-60 / decay_s * np.arange(RATE) / RATE)
        echo *= gain(rng.uniform(-8, 8) if far else rng.uniform(-15, 3)) / np.linalg.norm(echo)
        echo[0] = 1
        spectrum *= fft.rfft(echo.astype(np.float32), LENGTH)
    return fft.irfft(spectrum)


def steady_noise(rng: Generator) -> np.ndarray:
    """Anything from white hiss to a rumble, at times with mains hum. Its RMS is 1."""
    spectrum = rng.standard_normal(2 * len(HZ), np.float32).view(np.complex64)
    spectrum *= colour(rng, tilt=rng.uniform(-7, 1), ripple=rng.uniform(0, 3))
    if rng.random() < 0.2:
        harmonics = np.arange(1, rng.integers(2, 40), rng.integers(1, 3))
        levels = gain(rng.uniform(-10, 60) + rng.normal(0, 4, len(harmonics)))
        levels /= harmonics ** rng.uniform(0.5, 2)
        spectrum[harmonics * rng.choice([50, 60]) * WINDOW_S] += levels * np.linalg.norm(spectrum)
    return unit_rms(fft.irfft(spectrum))


def unit_rms(samples: np.ndarray) -> np.ndarray:
    return samples / max(float(samples.std()), 1e-9)


def loudest_rms(track: np.ndarray) -> float:
    """Of any half second."""
    return max(float(np.sqrt(np.square(track).reshape(20, -1).mean(axis=1).max())), 1e-9)


def band_powers(track: np.ndarray) -> np.ndarray:
    """(quarter seconds, third octaves)."""
    power = np.abs(fft.rfft(track.reshape(-1, _FRAME) * np.hanning(_FRAME).astype(np.float32))) ** 2
    return np.add.reduceat(power.reshape(4 * WINDOW_S, -1, power.shape[1]).mean(1), _THIRD_OCTAVES, 1)[:, :-1]


def prominence(track: np.ndarray, floor: np.ndarray) -> float:
    """The amplitude ratio by which a track stands out of a floor's `band_powers`, at its best moment.

    A street's power is nearly all rumble, which hides little, so each band is compared on its own.
    """
    masking = floor.mean(axis=0)
    ratios = band_powers(track) / np.maximum(masking, 1e-3 * masking.max() + 1e-12)
    return max(float(np.sqrt(ratios.mean(axis=1).max())), 1e-9)


def through_a_microphone(scene: np.ndarray, rng: Generator) -> np.ndarray:
    """Another response, and at times a low cut, a notch, clipping or a camera's codec."""
    response = colour(rng, tilt=rng.normal(0, 1.2), ripple=rng.uniform(0, 3), steps_an_octave=2)
    if rng.random() < 0.3:
        response *= HZ**2 / (HZ**2 + rng.uniform(40, 250) ** 2)
    if rng.random() < 0.3:  # a housing's resonance
        response *= gain(rng.normal(0, 7) * np.exp(-(((_OCTAVES - rng.uniform(5.5, 7.7)) / 0.2) ** 2)))
    kind = rng.random()
    if kind < 0.18:  # a recorder at 8 or 11 kHz
        edge = rng.uniform(3400, 3950) if kind < 0.15 else rng.uniform(4800, 5400)
        response *= np.clip((edge - HZ) / 150 + 1, 0, 1)
    if kind < 0.06:
        scene = _companded(scene * gain(rng.uniform(-25, 0)) / max(np.abs(scene).max(), 1e-9))
    scene = fft.irfft(fft.rfft(scene) * response)
    if kind > 0.96:
        limit = np.abs(scene).max() * gain(rng.uniform(-15, -3))
        scene = np.clip(scene, -limit, limit)
    return scene


def thump(rng: Generator) -> np.ndarray:
    """A DC offset that settles, as when a microphone is powered up. Its peak is about 1."""
    start = 0 if rng.random() < 0.6 else int(rng.integers(LENGTH - RATE))
    time = np.arange(LENGTH - start, dtype=np.float32) / RATE
    swing = np.cos(2 * np.pi * rng.uniform(0.5, 12) * time) if rng.random() < 0.3 else 1
    return np.pad(swing * np.exp(-np.minimum(time / 10 ** rng.uniform(-2, 0.6), 50)), (start, 0))


def _companded(samples: np.ndarray) -> np.ndarray:
    steps = np.round(127 * np.log1p(_MU * np.abs(samples)) / np.log1p(_MU))
    return (np.sign(samples) * np.expm1(steps / 127 * np.log1p(_MU)) / _MU).astype(np.float32)

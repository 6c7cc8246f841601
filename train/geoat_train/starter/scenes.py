"""Ten-second scenes mixed from clips, each at another pitch, place and distance, over noise."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import soxr
from scipy import fft

from geoat_edge.core.messages import WINDOW_S
from geoat_train.starter.clips import RATE, Clip

LENGTH = WINDOW_S * RATE
MOST_CLIPS = 4
_CLASS_COUNT_SHARES = (0.12, 0.28, 0.36, 0.24)
_OTHER_SOUND_SHARE = 0.4
_NARROW_BAND_SHARE = 0.05  # as from a recorder at 8 or 11 kHz
_HZ = fft.rfftfreq(LENGTH, 1 / RATE)
_OCTAVES = np.log2(np.maximum(_HZ, 30) / 30)


class Mixer:
    def __init__(self, clips: Sequence[Clip]) -> None:
        self._clips = clips
        groups: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, clip in enumerate(clips):
            groups[clip.labels[0] if clip.labels else ""][clip.group].append(index)
        self._groups = {label: list(by_group.values()) for label, by_group in groups.items()}
        self._labels = sorted(filter(None, groups))

    def scene(self, number: int) -> tuple[np.ndarray, list[int]]:
        """The samples, and the indices of the clips in them. A number always gives the same scene."""
        rng = np.random.default_rng(number)
        wanted = list(rng.permutation(self._labels)[: rng.choice(MOST_CLIPS, p=_CLASS_COUNT_SHARES)])
        if "" in self._groups and rng.random() < _OTHER_SOUND_SHARE:
            wanted.append("")
        groups = [self._groups[label][rng.integers(len(self._groups[label]))] for label in wanted]
        chosen = [int(rng.choice(group)) for group in groups]
        return mix([self._clips[index].samples for index in chosen], rng), chosen


def mix(sounds: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    scene = _noise(rng) * _gain(rng.uniform(-50, -14))
    for samples in sounds:
        track = _at_a_distance(_placed(samples, rng), rng)
        loudest = np.sqrt(np.square(track).reshape(20, -1).mean(axis=1).max())
        scene += track * (_gain(rng.uniform(-7, 7)) / max(loudest, 1e-9))
    if rng.random() < _NARROW_BAND_SHARE:
        scene = fft.irfft(fft.rfft(scene) * (rng.uniform(3600, 6000) > _HZ))
    return scene * _gain(-30)


def _placed(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Played faster or slower, and then cut short, left whole or looped."""
    samples = soxr.resample(samples, RATE, round(RATE * 2 ** rng.normal(0, 0.13), -2), "LQ")[:LENGTH]
    choice = rng.random()
    if choice < 0.25 and len(samples) > RATE:
        samples = np.resize(np.roll(samples, rng.integers(len(samples))), LENGTH)
    elif choice < 0.5 and len(samples) > 3 * RATE:
        length = rng.integers(2 * RATE, len(samples))
        start = np.clip(np.abs(samples).argmax() - rng.integers(length), 0, len(samples) - length)
        samples = samples[start : start + length]
    fade = np.minimum(1, np.arange(len(samples), dtype=np.float32) / 80)
    start = rng.integers(LENGTH - len(samples) + 1)
    return np.pad(samples * fade * fade[::-1], (start, LENGTH - start - len(samples)))


def _at_a_distance(track: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    spectrum = fft.rfft(track) * _colour(rng, tilt=rng.normal(-0.3, 1.3), ripple=3)
    if rng.random() < 0.3:
        decay_s = rng.uniform(0.2, 1.5)
        echo = rng.standard_normal(RATE) * _gain(-60 / decay_s * np.arange(RATE) / RATE)
        echo *= _gain(rng.uniform(-15, 3)) / np.linalg.norm(echo)
        echo[0] = 1
        spectrum *= fft.rfft(echo.astype(np.float32), LENGTH)
    return fft.irfft(spectrum)


def _noise(rng: np.random.Generator) -> np.ndarray:
    """Anything from white hiss to a rumble, at times with mains hum."""
    spectrum = rng.standard_normal(2 * len(_HZ), np.float32).view(np.complex64)
    spectrum *= _colour(rng, tilt=rng.uniform(-7, 1), ripple=rng.uniform(0, 3))
    if rng.random() < 0.15:
        harmonics = np.arange(1, rng.integers(2, 40), rng.integers(1, 3))
        levels = _gain(rng.uniform(-10, 50) + rng.normal(0, 4, len(harmonics))) / harmonics ** rng.uniform(
            0.5, 2
        )
        spectrum[harmonics * rng.choice([50, 60]) * WINDOW_S] += levels * np.linalg.norm(spectrum)
    noise = fft.irfft(spectrum)
    return noise / noise.std()


def _colour(rng: np.random.Generator, tilt: float, ripple: float) -> np.ndarray:
    """A smooth random filter. `tilt` is in decibels an octave."""
    octaves = np.arange(10)
    return np.interp(_OCTAVES, octaves, _gain(tilt * octaves + rng.normal(0, ripple, 10))).astype(np.float32)


def _gain(decibels: Any) -> Any:
    return 10 ** (decibels / 20)

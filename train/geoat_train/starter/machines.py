"""Synthesised signals and machines, of which few or no recordings are openly licensed."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator
from scipy import fft, signal

from geoat_train.starter.acoustics import HZ, LENGTH, colour, gain, unit_rms
from geoat_train.starter.sounds import RATE

_TIME = np.arange(LENGTH) / RATE


def machine_sounds(most_of_a_kind: int = 24) -> Iterator[tuple[np.ndarray, str, tuple[str, ...], str]]:
    """Samples, their label if they have one, labels that are unsure, and the kind of sound."""
    kinds: list[tuple[Callable[[Generator], np.ndarray], int, str, tuple[str, ...]]] = [
        (_siren, 24, "Siren", ()),
        (_horn, 24, "Vehicle horn", ()),
        (_beeper, 20, "Alarm", ()),
        (_car_alarm, 20, "Alarm", ("Siren", "Vehicle horn")),
        (_jackhammer, 20, "Construction", ()),
        (_power_tool, 20, "Construction", ()),
        (_fan, 24, "Ventilation", ()),
        (_squeal, 12, "", ("Road traffic",)),
        (_clank, 16, "", ("Construction",)),
    ]
    rng = np.random.default_rng(0)
    for make, count, label, unsure in kinds:
        for number in range(min(count, most_of_a_kind)):
            # A few sites for each kind, so that these are drawn about as often as the recordings.
            yield 0.03 * unit_rms(make(rng)), label, unsure, f"{make.__name__[1:]} {number % 4}"


def _siren(rng: Generator) -> np.ndarray:
    """A wail, a yelp or two tones."""
    low, kind = rng.uniform(450, 750), rng.integers(4)
    if kind == 0:
        hz = rng.uniform(380, 650) * np.where(_pulses(rng.uniform(0.9, 2.2), 0.5), 1, rng.uniform(1.15, 1.35))
    else:
        period_s = rng.uniform(0.2, 0.4) if kind == 1 else rng.uniform(3, 7)
        sweep = (
            1 + signal.sawtooth(2 * np.pi * (_TIME / period_s + rng.random()), rng.uniform(0.3, 0.6))
        ) / 2
        hz = low * (1 + rng.uniform(0.9, 1.6) * sweep ** rng.uniform(0.5, 1))
    return _tone(hz, rng, rng.uniform(0.7, 2)) * _wander(rng, 4, 2)


def _horn(rng: Generator) -> np.ndarray:
    hz = rng.uniform(280, 520) * _wander(rng, 0.02, 8)
    chord = sum(_tone(hz * ratio, rng, rng.uniform(0.2, 1)) for ratio in (1, 1.22)[: rng.integers(1, 3)])
    edges = np.cumsum(
        [(rng.uniform(0.08, 0.7), 2 ** rng.uniform(-3, 0.7)) for _ in range(rng.integers(1, 4))]
    )
    return (chord * _gate(np.searchsorted(edges, _TIME) % 2))[: int(RATE * (edges[-1] + 0.1))]


def _beeper(rng: Generator) -> np.ndarray:
    hz = rng.uniform(950, 1500) if rng.random() < 0.75 else rng.uniform(1500, 3200)
    beeps = _gate(_pulses(rng.uniform(0.55, 1.2), rng.uniform(0.4, 0.6)))
    return _tone(np.full(LENGTH, hz), rng, rng.uniform(2, 5)) * beeps * _wander(rng, 3, 1)


def _car_alarm(rng: Generator) -> np.ndarray:
    """It steps through patterns, or sounds the horn."""
    if rng.random() < 0.25:
        return _tone(np.full(LENGTH, rng.uniform(350, 520)), rng, 0.6) * _gate(
            _pulses(rng.uniform(0.6, 1), 0.5)
        )
    parts = []
    for _ in range(3):
        phase = _TIME / 2 ** rng.uniform(-3.3, -0.5) % 1
        shape = (phase, 1 - phase, phase < 0.5, abs(2 * phase - 1))[rng.integers(4)]
        parts.append((rng.uniform(900, 1800) * (1 + rng.uniform(0.3, 1) * shape))[: LENGTH // 3 + 1])
    return _tone(np.concatenate(parts)[:LENGTH], rng, rng.uniform(1, 2.5))


def _jackhammer(rng: Generator) -> np.ndarray:
    strokes = np.diff(np.cumsum(rng.uniform(7, 26) * _wander(rng, 0.3, 4)) // RATE, prepend=0)
    strokes *= _wander(rng, 2, 30) * _pulses(rng.uniform(2.5, 8), rng.uniform(0.7, 1))
    blows = signal.fftconvolve(strokes, _impact(rng, rng.uniform(0.006, 0.025)))[:LENGTH]
    exhaust = _noise(rng, -2) * signal.lfilter([1], [1, -1 + 1 / (RATE * 0.015)], strokes)
    return unit_rms(blows) + unit_rms(exhaust) * gain(rng.uniform(-8, 4))


def _power_tool(rng: Generator) -> np.ndarray:
    """A motor that spins up, slows under load, and grinds."""
    running = _pulses(rng.uniform(2.5, 8), rng.uniform(0.65, 1))
    speed = signal.lfilter([1 / 2500], [1, -1 + 1 / 2500], running) * _wander(rng, rng.uniform(0.2, 1), 2)
    hz = rng.uniform(150, 500) * (speed + 0.05)
    whine = _tone(hz, rng, 0.2) + _tone(hz * rng.uniform(4, 9), rng, 1)
    grinding = _noise(rng, rng.uniform(-1, 2)) * (1 + 0.5 * np.sin(2 * np.pi * np.cumsum(hz / 6) / RATE))
    return (whine + grinding * _wander(rng, 3, 3) * gain(rng.uniform(-3, 9))) * speed**2


def _fan(rng: Generator) -> np.ndarray:
    """Rushing air with a duct's resonances, and the tones of blades and a compressor."""
    air = _noise(rng, rng.uniform(-6, -3), ripple=3.5) * _wander(rng, 0.4, 12)
    tones = sum(_tone(rng.uniform(40, 260) * _wander(rng, 0.02, 2), rng, rng.uniform(1, 2)) for _ in range(2))
    return air + tones * _wander(rng, 1.5, 3) * gain(rng.uniform(-20, -7))


def _squeal(rng: Generator) -> np.ndarray:
    """Of brakes, which is no alarm."""
    length = int(RATE * rng.uniform(0.4, 2.5))
    tone = _tone(rng.uniform(1500, 5500) * _wander(rng, 0.04, 10), rng, 2) * _wander(rng, 6, 8)
    return tone[:length] * np.hanning(length) ** 0.5


def _clank(rng: Generator) -> np.ndarray:
    """Of a gate or a skip, which is no bell and no explosion."""
    knocks = np.zeros(3 * RATE)
    knocks[rng.integers(len(knocks), size=rng.integers(1, 5))] = 1
    return signal.fftconvolve(
        knocks * _wander(rng, 4, 10)[: len(knocks)], _impact(rng, rng.uniform(0.01, 0.08))
    )


def _impact(rng: Generator, decay_s: float) -> np.ndarray:
    time = _TIME[: int(8 * decay_s * RATE)]
    modes = np.sin(2 * np.pi * 2 ** rng.uniform(7.5, 12.6, (14, 1)) * time).sum(axis=0) / 3
    return modes * np.exp(-time / decay_s) + 2 * _noise(rng, -2)[: len(time)] * np.exp(-2 * time / decay_s)


def _tone(hz: np.ndarray, rng: Generator, falloff: float) -> np.ndarray:
    phase = 2 * np.pi * np.cumsum(hz) / RATE
    tone = np.zeros(LENGTH, np.float32)
    for harmonic in range(1, 21):
        if (audible := harmonic * hz < 0.48 * RATE).any():
            wave = np.sin((harmonic * phase % (2 * np.pi)).astype(np.float32))
            tone += wave * audible * gain(rng.normal(0, 5)) / harmonic**falloff
    return unit_rms(tone)


def _noise(rng: Generator, tilt: float, ripple: float = 2) -> np.ndarray:
    white = rng.standard_normal(2 * len(HZ), np.float32).view(np.complex64)
    return unit_rms(fft.irfft(white * colour(rng, tilt, ripple, steps_an_octave=4)))


def _wander(rng: Generator, decibels: float, turns_a_second: int) -> np.ndarray:
    """A factor that drifts about 1."""
    moments = np.arange(0, _TIME[-1] + 1, 1 / turns_a_second)
    return np.interp(_TIME, moments, gain(rng.normal(0, decibels, len(moments))))


def _pulses(period_s: float, on_share: float) -> np.ndarray:
    return _TIME / period_s % 1 < on_share


def _gate(on: np.ndarray) -> np.ndarray:
    return signal.lfilter([1 / 100], [1, -1 + 1 / 100], on)

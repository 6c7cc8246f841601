"""The A and C frequency weightings of IEC 61672-1, for one window on its own, at any sample rate."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from geoat_edge.audio.linear import LinearSystem, Recurrence, single

BLOCK = 32
# The standard's pole frequencies, and the gains that make each weighting 0 dB at 1 kHz.
_LOW_HZ, _HIGH_HZ, _A_ONLY_HZ = 20.598997, 12194.217, (107.65265, 737.86223)
_C_GAIN, _A_GAIN = 10 ** (0.0619 / 20), 10 ** (1.9997 / 20)
_CORRECTION_ORDER = 4
_ORDER = _CORRECTION_ORDER + 4
_HALF = BLOCK // 2
_SETTLING_S = 0.15
_LOOK_AHEAD_S = 0.04
_EXAMPLES = 200
_BLOCKS_IN_CACHE = 2500
# A block's first state and its samples. As bytes, numpy puts them side by side twice as fast.
_STATE, _SAMPLES = np.dtype(f"V{4 * _ORDER}"), np.dtype(f"V{4 * BLOCK}")
_ROW = np.dtype([("state", _STATE), ("samples", _SAMPLES)])


class Weighted(NamedTuple):
    """Energies are sums of squares."""

    a_energy_by_block: np.ndarray
    c_energy: float
    c_peak: float


class Weighting:
    def __init__(self, rate: int) -> None:
        system = _design(rate).in_blocks(BLOCK)
        # From a row to A and C in each half of its block. The first half needs only the row's beginning.
        output = np.vstack([system.read, system.direct]).T.reshape(2, _HALF, 2, -1).swapaxes(1, 2)
        self._to_first_half = single(output[0].reshape(BLOCK, -1)[:, : _ORDER + _HALF])
        self._to_second_half = single(output[1].reshape(BLOCK, -1))
        self._write = single(system.write)
        self._recurrence = Recurrence(system.carry)
        self._settling = int(_SETTLING_S * rate / BLOCK) + 1
        decay = [np.eye(_ORDER)]
        while len(decay) < self._settling:
            decay.append(decay[-1] @ system.carry)
        self._decay = single(np.hstack(decay))
        self._lags = np.array(sorted({int(lag) - 1 for lag in np.geomspace(1, 1 + _LOOK_AHEAD_S * rate, 20)}))

    def apply(self, blocks: np.ndarray, count: int) -> Weighted:
        """`blocks` are rows of `BLOCK` samples, of which all but the first `count` are padding."""
        states = self._recurrence.states(blocks @ self._write)
        fading = self._first_state(blocks, states) @ self._decay
        states[: self._settling] += fading.reshape(-1, _ORDER)[: len(states)]

        a_energy, c_energy, c_peak = np.empty(len(blocks), np.float32), 0.0, 0.0
        all_rows = np.empty(min(len(blocks), _BLOCKS_IN_CACHE), _ROW)
        room = np.empty(2 * BLOCK * len(all_rows), np.float32)
        for first in range(0, len(blocks), _BLOCKS_IN_CACHE):
            part, rows = slice(first, first + _BLOCKS_IN_CACHE), all_rows[: len(blocks) - first]
            rows["state"], rows["samples"] = (
                states[part].view(_STATE)[:, 0],
                blocks[part].view(_SAMPLES)[:, 0],
            )
            given = rows.view(np.float32).reshape(len(rows), -1).T
            halves = room[: 2 * BLOCK * len(rows)].reshape(2, BLOCK, -1)
            np.matmul(self._to_first_half, given[: _ORDER + _HALF], out=halves[0])
            np.matmul(self._to_second_half, given, out=halves[1])
            a, c = halves[:, :_HALF], halves[:, _HALF:]
            if part.stop * BLOCK > count and count % BLOCK:
                padding = np.arange(BLOCK).reshape(2, _HALF) >= count % BLOCK
                a[padding, -1] = c[padding, -1] = 0
            np.einsum("hsb,hsb->b", a, a, out=a_energy[part])
            c_energy += float(np.vdot(c[0], c[0]) + np.vdot(c[1], c[1]))
            c_peak = max(c_peak, float(c.max()), -float(c.min()))
        return Weighted(a_energy.astype(np.float64), c_energy, c_peak)

    def _first_state(self, blocks: np.ndarray, states: np.ndarray) -> np.ndarray:
        """The state that the sound before the window most likely left behind.

        A filter that starts from rest hears rumble begin with a click. So learn, from later in the window,
        how the state follows from the samples that come after it, and apply that to the first samples.
        """
        last = len(blocks) - 1 - int(self._lags[-1]) // BLOCK
        if last < self._settling:
            return np.zeros_like(states[0])
        examples = _examples(self._settling, last)
        ahead = np.empty((len(examples), len(self._lags) + 1))
        ahead[:, 1:] = blocks.take(examples[:, None] * BLOCK + self._lags)
        ahead[:, 0] = np.abs(ahead[:, 1:]).max()
        gram = ahead.T @ ahead
        gram.flat[:: len(gram) + 1] += 1e-12 * gram[0, 0] + 1e-60
        weights = ahead @ np.linalg.solve(gram, ahead[0])
        # Block 0 is an example too, at rest. Its weight nears 1 when the opening is like nothing after it,
        # and the guess then fades to rest; otherwise the division takes it out again.
        return (weights @ states[examples] / max(1 - weights[0], 0.5)).astype(np.float32)


@lru_cache(maxsize=4)
def weighting(rate: int) -> Weighting:
    return Weighting(rate)


@lru_cache(maxsize=4)
def _examples(first: int, last: int) -> np.ndarray:
    return np.append(0, np.linspace(first, last, _EXAMPLES).astype(int))


def _design(rate: int) -> LinearSystem:
    """One filter with the outputs A and C. Its low poles are first-order sections, which float32 can hold."""
    # A signal is a vector: what the input and each state contribute to it.
    signal, *states = np.eye(1 + _ORDER)
    updates: list[np.ndarray] = []

    def high_pass(signal: np.ndarray, hz: float) -> np.ndarray:
        pole, state = np.exp(-2 * np.pi * hz / rate), states[len(updates)]
        updates.append(pole * state + (1 - pole) * signal)
        return signal - state

    # The two high poles and the correction share one line of delays.
    pole = np.exp(-2 * np.pi * _HIGH_HZ / rate)
    low_passed = (1 - pole) ** 2 * signal + 2 * pole * states[0] - pole**2 * states[1]
    updates += [low_passed, *states[: _CORRECTION_ORDER - 1]]
    c = _correction(rate) @ [low_passed, *states[:_CORRECTION_ORDER]]
    a = c = high_pass(high_pass(c, _LOW_HZ), _LOW_HZ)
    for hz in _A_ONLY_HZ:
        a = high_pass(a, hz) / _high_pass_error(min(1000, rate / 4), hz, rate)
    outputs, following = np.array([a * _A_GAIN, c * _C_GAIN]).T, np.array(updates).T
    return LinearSystem(outputs[:1], outputs[1:], following[:1], following[1:])


def _high_pass_error(hz: np.ndarray | float, pole_hz: float, rate: int) -> np.ndarray:
    """The gain of a digital section over that of the analogue one."""
    delay, pole = np.exp(-2j * np.pi * hz / rate), np.exp(-2 * np.pi * pole_hz / rate)
    return np.abs((1 - delay) / (1 - pole * delay)) * np.hypot(hz, pole_hz) / hz


def _correction(rate: int) -> np.ndarray:
    """Minimum-phase taps that undo the digital sections' error, which grows towards half the rate."""
    hz = rate * np.geomspace(0.005, 0.46, 200)
    delay, pole = np.exp(-2j * np.pi * hz / rate), np.exp(-2 * np.pi * _HIGH_HZ / rate)
    low_pass_error = np.abs((1 - pole) / (1 - pole * delay)) * np.hypot(1, hz / _HIGH_HZ)
    error = (low_pass_error * _high_pass_error(hz, _LOW_HZ, rate)) ** 2
    # The taps' power response is a series of cosines: fit it, then take the roots inside the unit circle.
    cosines = np.cos(2 * np.pi * np.outer(hz / rate, np.arange(_CORRECTION_ORDER + 1)))
    series = np.linalg.lstsq(cosines * error[:, None] ** 2, np.ones_like(hz))[0]
    roots = np.roots(np.concatenate([series[:0:-1], [2 * series[0]], series[1:]]))
    taps = np.poly(roots[np.argsort(np.abs(roots))[:_CORRECTION_ORDER]]).real
    return taps * np.sqrt(series.sum()) / taps.sum()

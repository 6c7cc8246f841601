"""The log-mel front end: mono samples at any rate in, the frames that a model was trained on out."""

import math
from typing import Literal

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from geoat_edge.core.messages import WINDOW_S
from geoat_edge.model.mel_filters import MelScale, mel_filters

# Resamplers roll off above this share of the Nyquist frequency, each in its own way.
FLAT_SHARE = 0.9
POWER_FLOOR = 1e-10
KALDI_PREEMPHASIS = 0.97
_FRAMES_AT_ONCE = 128  # so that they stay in the cache


class FrontEnd(BaseModel):
    """`centred` frames are librosa's, in decibels. `kaldi` frames are Kaldi's, in natural logarithms."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    framing: Literal["centred", "kaldi"] = "centred"
    sample_rate: PositiveInt
    frame_length: PositiveInt
    fft_size: PositiveInt
    hop: PositiveInt
    mels: PositiveInt
    mel_scale: MelScale
    low_hz: float
    high_hz: float
    # Not written while it is 0, so that bundles from before it keep their ids.
    shortest_repeated_s: float = Field(default=0, ge=0, exclude_if=lambda seconds: not seconds)

    @property
    def frames(self) -> int:
        samples = WINDOW_S * self.sample_rate
        return 1 + (samples - (self.frame_length if self.framing == "kaldi" else 0)) // self.hop


class LogMel:
    """Ignores sound above `bandwidth_hz`, so that all rates of at least twice that give the same frames."""

    def __init__(self, config: FrontEnd, bandwidth_hz: float | None = None) -> None:
        self.config = config
        # A band-limited signal has the same spectrum at a lower rate with frames scaled to match.
        steps = math.gcd(config.sample_rate, config.frame_length, config.fft_size, config.hop)
        kept = steps
        if bandwidth_hz and config.framing == "centred":
            kept = min(steps, math.ceil(steps * 2 * bandwidth_hz / config.sample_rate))
        self._rate, self._length, self._fft_size, self._hop = (
            size // steps * kept
            for size in (config.sample_rate, config.frame_length, config.fft_size, config.hop)
        )
        frequencies = np.fft.rfftfreq(self._fft_size, 1 / self._rate)
        if bandwidth_hz and 2 * bandwidth_hz < config.sample_rate:
            frequencies = frequencies[frequencies <= FLAT_SHARE * bandwidth_hz]
        filters = mel_filters(frequencies, config.mels, config.low_hz, config.high_hz, config.mel_scale)
        self._filters = (filters * config.fft_size**2).astype(np.float32)
        hann = np.hanning(self._length) if config.framing == "kaldi" else np.hanning(self._length + 1)[:-1]
        self._window = hann.astype(np.float32)

    def __call__(self, samples: np.ndarray, rate: int) -> np.ndarray:
        """Float32 of shape (frames, mels). Less than a window of sound is repeated, unless very short."""
        samples = np.asarray(samples[: WINDOW_S * rate], dtype=np.float32)
        if len(samples) < min(self.config.shortest_repeated_s, WINDOW_S) * rate:
            samples = np.pad(samples, (0, WINDOW_S * rate - len(samples)))  # a looped click is a jackhammer
        elif len(samples) < WINDOW_S * rate:
            samples = np.resize(samples, WINDOW_S * rate)
        if rate != self._rate:
            samples = soxr.resample(samples, rate, self._rate)
        if self.config.framing == "kaldi":
            return np.log(np.maximum(self._mel_power(self._kaldi_frames(samples)), np.finfo(np.float32).eps))
        padded = np.pad(samples, (self._length // 2, (self._length + 1) // 2), mode="reflect")
        return 10 * np.log10(np.maximum(self._mel_power(self._frames(padded)), POWER_FLOOR))

    def _frames(self, samples: np.ndarray) -> np.ndarray:
        return sliding_window_view(samples, self._length)[:: self._hop]

    def _kaldi_frames(self, samples: np.ndarray) -> np.ndarray:
        frames = self._frames(samples)
        frames = frames - frames.mean(axis=1, keepdims=True)
        return frames - KALDI_PREEMPHASIS * np.concatenate([frames[:, :1], frames[:, :-1]], axis=1)

    def _mel_power(self, frames: np.ndarray) -> np.ndarray:
        power = np.empty((len(frames), self.config.mels), np.float32)
        for start in range(0, len(frames), _FRAMES_AT_ONCE):
            part = slice(start, start + _FRAMES_AT_ONCE)
            # Unless it scales the result, NumPy converts to double precision and back.
            spectrum = np.fft.rfft(frames[part] * self._window, self._fft_size, norm="forward")
            spectrum = spectrum[:, : len(self._filters)]
            power[part] = (spectrum.real**2 + spectrum.imag**2) @ self._filters
        return power

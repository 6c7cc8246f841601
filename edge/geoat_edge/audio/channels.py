"""Which one channel is listened to. Channels are never summed, since sound cancels between microphones.

Channels count from 1, as `--channel` does. Frames are rows, with a column for each channel.
"""

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from geoat_edge.audio.flags import FLAT_RANGE
from geoat_edge.audio.levels import SILENCE_DBFS, dc_of

# Microphones that hear the same street are this near each other, and the first of them is used.
ALIKE_DB = 10
# An input with nothing on it is both this faint, and this far under one that hears.
IDLE_DBFS, IDLE_UNDER_DB = -60, 25
# An open input drifts and hums under this pitch. Sound keeps more of its level above it.
HUM_HZ, SOUND_LOSES_DB, MOST_HUM_DB = 130, 15, 30
_GLANCES, _GLANCES_PER_S = 8, 10


def channel_levels(frames: np.ndarray) -> np.ndarray:
    """Each channel's unweighted level in dBFS, without DC. A flat channel is silent."""
    return np.array([_level(np.ascontiguousarray(column)) for column in frames.T])


def _level(samples: np.ndarray) -> float:
    if not (len(samples) and samples.max() - samples.min() > FLAT_RANGE):
        return SILENCE_DBFS
    varying = samples - dc_of(samples)
    return 10 * math.log10(np.vdot(varying, varying) / len(samples))


def without_hum(levels: np.ndarray, frames: np.ndarray, rate: int) -> np.ndarray:
    """`channel_levels`, lowered for a channel that holds little but hum or drift."""
    return levels if np.count_nonzero(levels > SILENCE_DBFS) < 2 else levels - _hum_db(frames, rate)


def _hum_db(frames: np.ndarray, rate: int) -> np.ndarray:
    size = rate // _GLANCES_PER_S
    if len(frames) < size:
        return np.zeros(frames.shape[1])
    starts = np.linspace(0, len(frames) - size, _GLANCES).astype(int)
    glances = np.array([frames[start : start + size].T for start in starts], np.float32)
    glances -= glances.mean(axis=2, keepdims=True)
    glances *= _taper(size)
    # Unless it scales the result, NumPy converts to double precision and back.
    spectra = np.fft.rfft(glances, norm="forward").view(np.float32)
    power = np.einsum("gcf,gcf->cf", spectra, spectra) + 1e-36  # real and imaginary parts in turn
    lost_db = 10 * np.log10(power.sum(axis=1) / power[:, 2 * (HUM_HZ // _GLANCES_PER_S) :].sum(axis=1))
    return np.clip(lost_db - SOUND_LOSES_DB, 0, MOST_HUM_DB)


@lru_cache(maxsize=2)
def _taper(size: int) -> np.ndarray:
    return np.hanning(size).astype(np.float32)


def usual_channel(stretches: Iterable[np.ndarray], rate: int) -> int:
    """The channel of a whole recording, judged by some stretches of its frames."""
    levels = [without_hum(channel_levels(frames), frames, rate) for frames in stretches]
    # Each stretch has one vote, so that a knock on one microphone does not decide.
    heard = [each - each.max() for each in levels if each.max() > SILENCE_DBFS]
    return live_channel(np.maximum(heard, -2 * IDLE_UNDER_DB).mean(axis=0)) if heard else 1


def live_channel(levels: np.ndarray, usual: int | None = None) -> int:
    """`usual`, unless it is idle while another hears. Otherwise the first that is about the loudest."""
    loudest = levels.max()
    if usual:
        level = levels[usual - 1]
        idle = level < min(IDLE_DBFS, loudest - IDLE_UNDER_DB)
        if not idle:
            return usual
    return int(np.argmax(levels >= loudest - ALIKE_DB)) + 1


def pick_channel(
    frames: np.ndarray, rate: int, asked: int | None, usual: int | None
) -> tuple[np.ndarray, int]:
    """One window's samples, and their channel. `asked` is `--channel`, and holds whatever is on it."""
    channel = asked or usual or 1
    samples = np.ascontiguousarray(frames[:, channel - 1])
    if asked or frames.shape[1] == 1 or (usual and _surely_hears(samples, rate)):
        return samples, channel
    live = live_channel(without_hum(channel_levels(frames), frames, rate), usual)
    return samples if live == channel else np.ascontiguousarray(frames[:, live - 1]), live


def _surely_hears(samples: np.ndarray, rate: int) -> bool:
    """Too loud to be idle, so that the other channels need no look."""
    least_dbfs = IDLE_DBFS + float(_hum_db(samples[:, None], rate)[0])
    # The whole has at least a tenth of the power of its first tenth.
    return _level(samples[: len(samples) // 10 + 1]) - 10 >= least_dbfs or _level(samples) >= least_dbfs


def missing_channel(asked: int | None, channels: int) -> str | None:
    """Why `--channel` cannot be met, if it cannot."""
    if asked and asked > channels:
        return f"--channel is {asked}, but it has only {channels} channel{'s' * (channels > 1)}"
    return None

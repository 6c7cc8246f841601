"""Which one channel is listened to. Channels are never summed, since sound cancels between microphones.

Channels count from 1, as `--channel` does. Frames are rows, with a column for each channel.
"""

from collections.abc import Iterable

import numpy as np

from geoat_edge.audio.flags import FLAT_RANGE
from geoat_edge.audio.levels import SILENCE_DBFS

# Microphones that hear the same street are this near each other, and the first of them is used.
ALIKE_DB = 10
# An input with nothing on it is both this faint, and this far under one that hears.
IDLE_DBFS, IDLE_UNDER_DB = -60, 25
# An open input drifts and hums under this pitch. Sound keeps more of its level above it.
HUM_HZ, SOUND_LOSES_DB, MOST_HUM_DB = 130, 15, 30
_GLANCES, _GLANCES_PER_S = 8, 10


def channel_levels(frames: np.ndarray) -> np.ndarray:
    """Each channel's unweighted level in dBFS, without DC. A flat channel is silent."""
    levels = np.full(frames.shape[1], SILENCE_DBFS)
    for index, column in enumerate(frames.T):
        samples = np.ascontiguousarray(column)
        if len(samples) and np.ptp(samples) > FLAT_RANGE:
            levels[index] = 20 * np.log10(samples.std())
    return levels


def without_hum(levels: np.ndarray, frames: np.ndarray, rate: int) -> np.ndarray:
    """`channel_levels`, lowered for a channel that holds little but hum or drift."""
    size = rate // _GLANCES_PER_S
    if np.count_nonzero(levels > SILENCE_DBFS) < 2 or len(frames) < size:
        return levels
    starts = np.linspace(0, len(frames) - size, _GLANCES).astype(int)
    glances = np.stack([frames[start : start + size].T for start in starts])
    glances = glances - glances.mean(axis=2, keepdims=True)
    power = (np.abs(np.fft.rfft(glances * np.hanning(size))) ** 2).sum(axis=0) + 1e-30
    lost_db = 10 * np.log10(power.sum(axis=1) / power[:, HUM_HZ // _GLANCES_PER_S :].sum(axis=1))
    return np.asarray(levels - np.clip(lost_db - SOUND_LOSES_DB, 0, MOST_HUM_DB))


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
    channel = asked or 1
    if not asked and frames.shape[1] > 1:
        channel = live_channel(without_hum(channel_levels(frames), frames, rate), usual)
    return np.ascontiguousarray(frames[:, channel - 1]), channel


def missing_channel(asked: int | None, channels: int) -> str | None:
    """Why `--channel` cannot be met, if it cannot."""
    if asked and asked > channels:
        return f"--channel is {asked}, but it has only {channels} channel{'s' * (channels > 1)}"
    return None

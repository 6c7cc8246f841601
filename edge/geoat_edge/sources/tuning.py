"""Turns a live input's frames into a window: its channel, and that channel's calibration."""

from dataclasses import dataclass

import numpy as np

from geoat_edge.audio.calibration import Calibrations, load_calibrations
from geoat_edge.audio.channels import ALIKE_DB, channel_levels, live_channel, without_hum
from geoat_edge.audio.flags import repeats_itself
from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import Calibration, Flag
from geoat_edge.settings import RunSettings
from geoat_edge.sources.capture import Opened
from geoat_edge.sources.source import Window

INPUT_FAULTS = {
    "dead": "the microphone gives only silence; check that it is not muted",
    "stuck": "the microphone's signal is stuck; unplug it and plug it in again",
}


@dataclass(frozen=True)
class Tuning:
    """Where a window came from."""

    opened: Opened
    channel: int
    channel_levels: list[float]
    calibration: Calibration | None
    calibration_fault: str | None


def tune(
    settings: RunSettings,
    opened: Opened,
    frames: np.ndarray,
    started: float,
    usual: int | None,
    after_gap: bool,
) -> tuple[Window, Tuning]:
    """The stored calibration is read each time, so that a new one needs no restart."""
    levels, stored, fault = channel_levels(frames), Calibrations(), None
    if settings.calibration_db is None:
        try:
            stored = load_calibrations(settings)
        except (InputError, OSError) as error:
            fault = f"levels are in dBFS, because {error}"
    calibrated = [
        number for number in stored.channels_of(opened.key, opened.mixes) if number <= opened.channels
    ]
    sound = without_hum(levels, frames, opened.rate)
    if usual not in calibrated:
        # A channel that was left is taken back only when it is about as loud as any, for steadiness.
        hearing = [
            number for number in calibrated if not usual or sound[number - 1] >= sound.max() - ALIKE_DB
        ]
        usual = hearing[0] if hearing else usual
    channel = settings.channel or live_channel(sound, usual)

    if settings.calibration_db is not None:
        calibration: Calibration | None = Calibration(offset_db=settings.calibration_db, origin="typed")
    else:
        calibration = stored.find(opened.key, channel, levels if opened.mixes else None)
    if calibrated and not calibration:
        fault = f"levels are in dBFS, because channel {channel} is in use, not the calibrated {calibrated[0]}"

    samples = np.ascontiguousarray(frames[:, channel - 1])
    flags: list[Flag] = ["gap"] if after_gap else []
    if repeats_itself(samples):
        flags.append("stuck")
    window = Window(
        samples, opened.rate, started, tuple(flags), calibration.offset_db if calibration else None
    )
    return window, Tuning(opened, channel, levels.round(1).tolist(), calibration, fault)

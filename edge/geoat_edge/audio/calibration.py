"""Each channel's offset from dBFS to dB SPL: finding it with a calibrator, and keeping it."""

from datetime import datetime, timezone

import numpy as np
from pydantic import BaseModel, FiniteFloat, PositiveInt, ValidationError

from geoat_edge.audio.levels import measure
from geoat_edge.core.errors import InputError, ServiceError, first_problem
from geoat_edge.core.files import write_atomically
from geoat_edge.core.messages import Calibration, Time
from geoat_edge.core.settings import StateSettings

FILE_NAME = "calibration.json"
_VERSION = 2
# Sound calibrators play 1 kHz, and pistonphones 250 Hz.
_TONES_HZ = (1000, 250)
_MAX_DRIFT_DB = 0.5


class _Offset(BaseModel):
    offset_db: FiniteFloat
    reference_db: float
    time: Time


class _Header(BaseModel):
    version: int = _VERSION


class Calibrations(_Header):
    channels: dict[str, dict[PositiveInt, _Offset]] = {}
    # From version 1, which opened a device with one channel: its first, or the mean of two if it mixes.
    microphones: dict[str, _Offset] = {}

    def channels_of(self, key: str, mixes: bool) -> list[int]:
        """The channels that are known to be calibrated."""
        first = {1} if key in self.microphones and not mixes else set()
        return sorted(first | self.channels.get(key, {}).keys())

    def find(self, key: str, channel: int, mixed_levels: np.ndarray | None = None) -> Calibration | None:
        """`mixed_levels` are each channel's present level, for a device that mixes."""
        stored, gain_db = self.channels.get(key, {}).get(channel), 0.0
        if not stored and mixed_levels is not None and channel <= 2:
            # The mean's level where nothing cancels: the same for twin channels, 6 dB less if one is idle.
            ratios = 10 ** ((mixed_levels[:2] - mixed_levels[channel - 1]) / 20)
            stored, gain_db = self.microphones.get(key), min(0.0, 20 * float(np.log10(ratios.mean())))
        elif not stored and channel == 1:
            stored = self.microphones.get(key)
        if not stored:
            return None
        return Calibration(
            offset_db=round(stored.offset_db + gain_db, 2), origin="calibrator", time=stored.time
        )


def store_offset(
    settings: StateSettings, key: str, channel: int, offset_db: float, reference_db: float
) -> None:
    stored = load_calibrations(settings)
    stored.microphones.pop(key, None)
    stored.channels.setdefault(key, {})[channel] = _Offset(
        offset_db=offset_db, reference_db=reference_db, time=datetime.now(timezone.utc)
    )
    _save(settings, stored)


def forget_offsets(settings: StateSettings, key: str, channel: int | None) -> None:
    stored = load_calibrations(settings)
    stored.microphones.pop(key, None)
    kept = stored.channels.pop(key, {})
    if channel:
        stored.channels[key] = {number: offset for number, offset in kept.items() if number != channel}
    _save(settings, stored)


def calibrator_level(samples: np.ndarray, rate: int) -> float:
    """The dBFS level of a calibrator's tone. Anything else is refused, as it would skew every record."""
    level = measure(samples, rate, bands=True)
    bands = level.bands or {}
    tone = max(bands.get(str(hz), -np.inf) for hz in _TONES_HZ)
    if np.abs(samples).max() >= 0.99:
        raise ServiceError("the signal clips; lower the microphone's gain and calibrate again")
    if level.LZeq < -100:
        raise ServiceError("the microphone is silent; is it muted, and is the calibrator switched on?")
    # Against the C level, so that wind and handling rumble do not count.
    if tone < level.LCeq - 0.3:
        raise ServiceError("no clean 1 kHz or 250 Hz tone is heard; seat the calibrator and switch it on")
    parts = [measure(part, rate).LCeq for part in np.array_split(samples, max(2, 2 * len(samples) // rate))]
    if (drift := max(parts) - min(parts)) > _MAX_DRIFT_DB:
        raise ServiceError(
            f"the tone's level moved by {drift:.1f} dB; hold the calibrator still and turn automatic gain off"
        )
    return tone


def load_calibrations(settings: StateSettings) -> Calibrations:
    path = settings.state_dir / FILE_NAME
    if not path.exists():
        return Calibrations()
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        if (version := _Header.model_validate_json(text).version) > _VERSION:
            raise InputError(f"{path} has format {version}, from a newer geoat; upgrade to use it")
        return Calibrations.model_validate_json(text)
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged ({first_problem(error)}); delete it and calibrate again"
        ) from None


def _save(settings: StateSettings, stored: Calibrations) -> None:
    stored.version = _VERSION
    write_atomically(settings.state_path(FILE_NAME), f"{stored.model_dump_json(indent=2)}\n".encode())

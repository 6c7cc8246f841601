"""Each microphone's offset from dBFS to dB SPL: finding it with a calibrator, and keeping it."""

from datetime import datetime, timezone

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError

from geoat_edge.audio.levels import measure
from geoat_edge.core.errors import InputError, ServiceError, first_problem
from geoat_edge.core.files import write_atomically
from geoat_edge.core.messages import Time
from geoat_edge.core.settings import StateSettings
from geoat_edge.sources.devices import stable_name

FILE_NAME = "calibration.json"
_VERSION = 1
# Sound calibrators play 1 kHz, and pistonphones 250 Hz.
_TONES_HZ = (1000, 250)
_MAX_DRIFT_DB = 0.5


class Calibration(BaseModel):
    offset_db: FiniteFloat
    reference_db: float
    time: Time


class _Header(BaseModel):
    version: int


class _Calibrations(_Header):
    microphones: dict[str, Calibration]


def stored_offset(settings: StateSettings, device_name: str) -> float | None:
    calibration = _load(settings).microphones.get(stable_name(device_name))
    return calibration.offset_db if calibration else None


def store_offset(settings: StateSettings, device_name: str, offset_db: float, reference_db: float) -> None:
    stored = _load(settings)
    stored.microphones[stable_name(device_name)] = Calibration(
        offset_db=offset_db, reference_db=reference_db, time=datetime.now(timezone.utc)
    )
    _save(settings, stored)


def forget_offset(settings: StateSettings, device_name: str) -> None:
    stored = _load(settings)
    stored.microphones.pop(stable_name(device_name), None)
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


def _load(settings: StateSettings) -> _Calibrations:
    path = settings.state_dir / FILE_NAME
    if not path.exists():
        return _Calibrations(version=_VERSION, microphones={})
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        if (version := _Header.model_validate_json(text).version) > _VERSION:
            raise InputError(f"{path} has format {version}, from a newer geoat; upgrade to use it")
        return _Calibrations.model_validate_json(text)
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged ({first_problem(error)}); delete it and calibrate again"
        ) from None


def _save(settings: StateSettings, stored: _Calibrations) -> None:
    write_atomically(settings.state_path(FILE_NAME), f"{stored.model_dump_json(indent=2)}\n".encode())

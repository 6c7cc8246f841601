"""Telling a microphone that has gone nearly deaf from a quiet night, by what it usually hears."""

import contextlib
import statistics
from collections import deque

import numpy as np
from pydantic import BaseModel, Field, NonNegativeFloat, ValidationError

from geoat_edge.core.files import write_atomically
from geoat_edge.core.messages import WINDOW_S, Level
from geoat_edge.core.settings import StateSettings

FILE_NAME = "hearing.json"
JUDGED_WINDOWS = 6
# More than a street falls from day to night. It counts only if the level is then low in itself.
FALL_DB = 39
LOW_DB_SPL, LOW_DBFS = 30, -55
# Once a whole day is known, so are its nights.
UNDER_QUIETEST_DB = 20
# A flat level under this is the electronics' own hiss, unless the place has come near it before.
HISS_DB_SPL, HISS_SPREAD_DB, HISS_UNDER_QUIETEST_DB = 26, 2, 15
# No microphone clips this low, so such an offset, as 0 is, says nothing of how loud the place is.
LEAST_OFFSET_DB = 60
_DAY = 86_400 // WINDOW_S
_FADING = 1 - 1 / (7 * _DAY)
_SAVE_EVERY = 3600 // WINDOW_S
_BINS = 161


class _Stored(BaseModel):
    version: int = Field(default=1, le=1)
    microphone: str
    windows_by_db_under_full_scale: list[NonNegativeFloat] = Field(min_length=_BINS, max_length=_BINS)


class Hearing:
    """How often one channel's windows had each LAeq in about the last week. Faint windows are not learnt."""

    def __init__(self, settings: StateSettings, key: str, channel: int) -> None:
        self.is_faint = False
        self._settings, self._microphone = settings, f"{key}/{channel}"
        self._counts = np.zeros(_BINS)
        self._recent: deque[float] = deque(maxlen=JUDGED_WINDOWS)
        self._learnt = 0
        with contextlib.suppress(OSError, ValidationError):  # it is learnt again
            stored = _Stored.model_validate_json((settings.state_dir / FILE_NAME).read_bytes())
            if stored.microphone == self._microphone:
                self._counts = np.array(stored.windows_by_db_under_full_scale)

    def shortfall_db(self, level: Level, offset_db: float | None) -> float:
        """Positive for a level that is too faint to be this place."""
        dbfs = level.LAeq - (offset_db or 0)
        offset_db = offset_db if offset_db and offset_db >= LEAST_OFFSET_DB else None
        is_flat = level.LA10 - level.LA90 < HISS_SPREAD_DB
        hiss_dbfs = HISS_DB_SPL - offset_db if is_flat and offset_db is not None else -np.inf
        if self._counts.sum() < 0.5:
            return hiss_dbfs - dbfs
        quietest_dbfs = self._exceeded_dbfs(0.99)
        low_dbfs = LOW_DBFS if offset_db is None else LOW_DB_SPL - offset_db
        limit = min(self._exceeded_dbfs(0.5) - FALL_DB, low_dbfs)
        limit = max(limit, min(hiss_dbfs, quietest_dbfs - HISS_UNDER_QUIETEST_DB))
        if self._counts.sum() >= _DAY:
            limit = max(limit, quietest_dbfs - UNDER_QUIETEST_DB)
        return limit - dbfs

    def add(self, level: Level, offset_db: float | None) -> None:
        self._recent.append(shortfall := self.shortfall_db(level, offset_db))
        self.is_faint = len(self._recent) == JUDGED_WINDOWS and statistics.median_low(self._recent) > 0
        if shortfall <= 0 and not self.is_faint:
            self._counts *= _FADING
            self._counts[np.clip(round((offset_db or 0) - level.LAeq), 0, _BINS - 1)] += 1
            self._learnt += 1
            if self._learnt % _SAVE_EVERY == 0 or self._learnt in (1, 6, 30):
                self._save()

    def complaint(self) -> str:
        usual = f" (usually {self._exceeded_dbfs(0.5)} dBFS)" if self._counts.any() else ""
        return (
            f"the microphone is nearly deaf{usual}; check its gain, its cable, and its port for water. "
            "After a deliberate change, run `geoat-edge calibrate`, or `calibrate --forget`"
        )

    def _exceeded_dbfs(self, share: float) -> int:
        return -int(np.searchsorted(self._counts.cumsum(), share * self._counts.sum()))

    def _save(self) -> None:
        stored = _Stored(
            microphone=self._microphone, windows_by_db_under_full_scale=self._counts.round(3).tolist()
        )
        with contextlib.suppress(OSError):  # the outbox reports a failing disk
            write_atomically(self._settings.state_path(FILE_NAME), stored.model_dump_json().encode(), 0o600)


def forget_hearing(settings: StateSettings) -> None:
    (settings.state_dir / FILE_NAME).unlink(missing_ok=True)

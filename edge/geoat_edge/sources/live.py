"""The source that `--device` names, as the daemon uses it."""

from geoat_edge.audio.calibration import stored_offset
from geoat_edge.audio.flags import repeats_itself
from geoat_edge.core.errors import InputError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.messages import Calibration, Flag, Input, Record, is_deaf
from geoat_edge.settings import RunSettings
from geoat_edge.sources.microphone import Microphone
from geoat_edge.sources.source import LiveSource, Window

REOPEN_AFTER_WINDOWS = 30  # of dead or stuck input, which may be the driver's doing
INPUT_FAULTS = {
    "dead": "the microphone gives only silence; check that it is not muted",
    "stuck": "the microphone's signal is stuck; unplug it and plug it in again",
}


class _Source(Microphone):
    input: Input | None = None
    calibration: Calibration | None = None

    def __init__(self, settings: RunSettings, faults: FaultRegister) -> None:
        super().__init__(settings.device)
        self._settings, self._faults, self._deaf_windows = settings, faults, 0

    def next_window(self, timeout_s: float) -> Window | None:  # type: ignore[override]
        live = super().next_window(timeout_s)
        self._faults.set("microphone.absent", self.fault)
        if not live:
            return None
        flags: list[Flag] = ["gap"] if live.after_gap else []
        flags += ["stuck"] if repeats_itself(live.samples) else []
        offset_db, fault = self._settings.calibration_db, None
        try:
            offset_db = stored_offset(self._settings, live.device) if offset_db is None else offset_db
        except (InputError, OSError) as error:
            fault = f"levels are in dBFS, because {error}"
        self._faults.set("microphone.calibration", fault)
        return Window(live.samples, live.rate, live.started, tuple(flags), offset_db)

    def review(self, record: Record) -> None:
        for flag, text in INPUT_FAULTS.items():
            self._faults.set(f"microphone.{flag}", text if flag in record.flags else None)
        self._deaf_windows = self._deaf_windows + 1 if is_deaf(record.flags) else 0
        if self._deaf_windows >= REOPEN_AFTER_WINDOWS:
            self._deaf_windows = 0
            self.reopen()

    def recent_level(self) -> float | None:
        return None


def open_source(settings: RunSettings, faults: FaultRegister) -> LiveSource:
    return _Source(settings, faults)  # type: ignore[return-value]

"""Checks each thing that a node depends on, and says how to mend it."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from geoat_edge.audio.calibration import stored_offset
from geoat_edge.audio.flags import input_flags, repeats_itself
from geoat_edge.audio.levels import measure
from geoat_edge.core.errors import GeoatError, ServiceError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.messages import WINDOW_S, format_time
from geoat_edge.daemon.clock import utc_at
from geoat_edge.daemon.service import sole_daemon
from geoat_edge.maps.osm_pairs import SquareRule
from geoat_edge.maps.settings import NO_MAP
from geoat_edge.maps.surroundings import Surroundings
from geoat_edge.model.loading import load_tagger
from geoat_edge.mqtt.check import check_broker
from geoat_edge.position.gps import Gps
from geoat_edge.privacy import check_withheld
from geoat_edge.settings import RunSettings
from geoat_edge.sources.live import INPUT_FAULTS
from geoat_edge.sources.microphone import record

LISTEN_S = 2
GPS_PATIENCE_S = 6
LEAST_FREE_MB = 100

Verdict = Literal["ok", "warn", "FAIL"]
Outcome = tuple[Verdict, str]


@dataclass(frozen=True)
class Finding:
    part: str
    verdict: Verdict
    text: str


class Doctor:
    """`warn`: the node works, but could do better. `FAIL`: it would not do what it is set to do."""

    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        self._position = settings.fixed_position()
        self._gps_offset: float | None = None
        self._square = SquareRule()

    def examine(self) -> Iterator[Finding]:
        checks: dict[str, Callable[[], Outcome]] = {
            "microphone": self._microphone,
            "gps": self._gps,
            "model": self._model,
            "map": self._map,
            "broker": self._broker,
            "clock": self._clock,
            "disk": self._disk,
        }
        for part, check in checks.items():
            try:
                yield Finding(part, *check())
            except (GeoatError, OSError) as error:
                yield Finding(part, "FAIL", str(error))

    def _microphone(self) -> Outcome:
        try:
            samples, rate, name = record(self._settings.device, LISTEN_S)
        except ServiceError as error:
            if self._daemon_is_running():
                return (
                    "warn",
                    f"{error}. The running daemon may hold it: see its health, or stop it and check again",
                )
            raise
        flags = input_flags(samples) + ["stuck"] * repeats_itself(samples)
        if flags:
            return (
                "FAIL",
                f"{name!r}: {INPUT_FAULTS.get(flags[0], 'it clips; lower its gain with alsamixer')}",
            )
        offset = self._settings.calibration_db or stored_offset(self._settings, name)
        level = measure(samples, rate, offset, False)
        advice = "" if offset else "; `geoat-edge calibrate` gives dB SPL"
        return "ok", f"{name!r} at {rate} Hz hears LAeq {level.LAeq:.0f} {level.unit}{advice}"

    def _daemon_is_running(self) -> bool:
        try:
            with sole_daemon(self._settings):
                return False
        except ServiceError:
            return True

    def _gps(self) -> Outcome:
        if self._position:
            return "ok", "not needed with a fixed position"
        faults = FaultRegister()
        with Gps(self._settings, faults) as gps:
            deadline = time.monotonic() + GPS_PATIENCE_S
            while self._gps_offset is None and time.monotonic() < deadline:
                time.sleep(0.2)
                self._position, self._gps_offset = gps.position(), gps.utc_offset()
            if self._position:
                return "ok", f"gpsd at {self._settings.gpsd} has a fix"
            cause = "; ".join(fault.text for fault in faults.active()) or "no fix yet"
        return "FAIL", f"{cause}. Check with `cgps` and give the antenna open sky, or set --position"

    def _model(self) -> Outcome:
        tagger = load_tagger(self._settings)
        check_withheld(tagger.bundle.manifest.labels, self._settings.withhold)
        self._square = tagger.bundle.manifest.square
        started = time.perf_counter()
        tagger.scores(np.zeros(WINDOW_S * 16_000, np.float32), 16_000)
        taken_s = time.perf_counter() - started
        summary = f"{tagger.id} on {tagger.backend.name} takes {taken_s * 1000:.0f} ms a window"
        if taken_s > WINDOW_S:
            return "FAIL", f"{summary}, so it cannot keep up; raise --threads or export a smaller model"
        return "ok", f"{summary} and passes its known-answer test"

    def _map(self) -> Outcome:
        if not self._settings.map and not self._settings.overpass_url:
            return "warn", NO_MAP
        with Surroundings(self._settings) as surroundings:
            if not self._position:
                return "warn", "cannot be looked up without a position"
            place = surroundings.at(self._position, self._square)
        if not place.pairs:
            return "FAIL", f"{place.why_none}; check that the position is LAT,LON and that the map covers it"
        return "ok", f"{len(place.pairs)} tags around the node"

    def _broker(self) -> Outcome:
        if not self._settings.mqtt:
            return "warn", "none, so records go to stdout; set --mqtt"
        check_broker(self._settings)
        return "ok", f"{self._settings.mqtt} accepts this node"

    def _clock(self) -> Outcome:
        now, clock = utc_at(time.monotonic(), self._gps_offset)
        if clock == "unsynced":
            return (
                "warn",
                f"{format_time(now)}, set by neither NTP nor GPS; run `sudo timedatectl set-ntp true`",
            )
        return "ok", f"{format_time(now)} by {clock.upper()}"

    def _disk(self) -> Outcome:
        folder = self._settings.state_dir
        try:
            with tempfile.TemporaryFile(dir=self._settings.state_path("."), buffering=0) as probe:
                probe.write(bytes(4096))
                os.fsync(probe.fileno())
        except OSError as error:
            return "FAIL", f"cannot write to {folder}: {error.strerror}; mend the disk, or set --state-dir"
        free_mb = shutil.disk_usage(folder).free / 1e6
        if free_mb < LEAST_FREE_MB:
            return "FAIL", f"only {free_mb:.0f} MB free in {folder}; delete something, or set --state-dir"
        return "ok", f"{free_mb:.0f} MB free in {folder}"

"""Checks each thing that a node depends on, and says how to mend it."""

import contextlib
import functools
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from geoat_edge.audio.flags import input_flags
from geoat_edge.audio.hearing import Hearing
from geoat_edge.audio.levels import measure
from geoat_edge.core.errors import GeoatError, ServiceError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.messages import WINDOW_S, format_time, is_deaf
from geoat_edge.core.service import sole_daemon
from geoat_edge.daemon.clock import utc_at
from geoat_edge.maps.osm_pairs import SquareRule
from geoat_edge.maps.settings import NO_MAP
from geoat_edge.maps.surroundings import Surroundings
from geoat_edge.model.loading import load_tagger
from geoat_edge.model.tagger import Tagger
from geoat_edge.mqtt.check import SecondClientRefused, check_broker
from geoat_edge.pipeline import shown_thresholds
from geoat_edge.position.gps import Gps
from geoat_edge.settings import RunSettings
from geoat_edge.sources.heard import Heard, ask_daemon
from geoat_edge.sources.stream import record
from geoat_edge.sources.tuning import INPUT_FAULTS, tune

LISTEN_S = 4
TOP_SCORES = 3
GPS_PATIENCE_S = 6
LEAST_FREE_MB = 100
VERY_FAINT_DBFS = -85  # 35 dB SPL on a MEMS microphone, which is as insensitive as any


class Outcome(NamedTuple):
    """`warn`: the node works, but could do better. `FAIL`: it would not do what it is set to do."""

    verdict: Literal["ok", "warn", "FAIL"]
    text: str
    facts: Mapping[str, Any] = {}  # for --json


class Doctor:
    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        self._position = settings.fixed_position()
        self._gps_offset: float | None = None
        self._square = SquareRule()

    def examine(self) -> Iterator[tuple[str, Outcome]]:
        checks: dict[str, Callable[[], Outcome]] = {
            "microphone": self._microphone,
            "gps": self._gps,
            "model": self._model,
            "map": self._map,
            "broker": self._broker,
            "clock": self._clock,
            "disk": self._disk,
        }
        if self._settings.fleet_key:
            checks["fleet"] = self._fleet
        for part, check in checks.items():
            try:
                yield part, check()
            except (GeoatError, OSError) as error:
                yield part, Outcome("FAIL", str(error))

    @functools.cached_property
    def _tagger(self) -> Tagger:
        return load_tagger(self._settings)

    def _microphone(self) -> Outcome:
        heard = ask_daemon(self._settings)
        if heard and heard.answers(self._settings):
            return _describe(heard, by_daemon=True)
        try:
            return _describe(self._listen(), by_daemon=False)
        except ServiceError as error:
            if not self._daemon_is_running():
                raise
            return Outcome("warn", f"{error}. The running daemon may hold it: check again in {WINDOW_S} s")

    def _listen(self) -> Heard:
        frames, opened = record(self._settings, LISTEN_S)
        window, tuning = tune(self._settings, opened, frames, 0, None, after_gap=False)
        flags = [*input_flags(window.samples), *window.flags]
        level = measure(window.samples, window.rate, window.calibration_db)
        hearing = Hearing(self._settings, opened.key, tuning.channel)
        faults = [INPUT_FAULTS.get(flag) for flag in flags[:1]] + [tuning.calibration_fault]
        scores = {}
        if not is_deaf(flags):
            if hearing.shortfall_db(level, window.calibration_db) > 0:
                faults.append(hearing.complaint())
            with contextlib.suppress(GeoatError, OSError):  # the model's line says what is wrong
                manifest = self._tagger.bundle.manifest
                every = self._tagger.scores(window.samples, window.rate).round(4).tolist()
                shown = shown_thresholds(manifest, self._settings)
                scores = {
                    label: score
                    for label, score in zip(manifest.labels, every, strict=True)
                    if label in shown
                }
        found = [fault for fault in faults if fault]
        return Heard(device=opened.name, faults=found, tuning=tuning, level=level, flags=flags, scores=scores)

    def _daemon_is_running(self) -> bool:
        try:
            with sole_daemon(self._settings):
                return False
        except ServiceError:
            return True

    def _gps(self) -> Outcome:
        if self._position:
            lat, lon = self._position.lat, self._position.lon
            return Outcome(
                "ok", f"not needed with the fixed position {lat:.6f},{lon:.6f}", {"lat": lat, "lon": lon}
            )
        faults = FaultRegister()
        with Gps(self._settings, faults) as gps:
            deadline = time.monotonic() + GPS_PATIENCE_S
            while (self._gps_offset is None or gps.satellites() is None) and time.monotonic() < deadline:
                time.sleep(0.2)
                self._position, self._gps_offset = gps.position(), gps.utc_offset()
            satellites, accuracy_m = gps.satellites(), gps.accuracy_m()
            if self._position:
                lat, lon = self._position.lat, self._position.lon
                seen = "an unknown number of" if satellites is None else satellites
                accuracy = "unknown accuracy" if accuracy_m is None else f"accuracy {accuracy_m:.1f} m"
                return Outcome(
                    "ok",
                    f"gpsd at {self._settings.gpsd} has a fix at {lat:.6f},{lon:.6f}; "
                    f"{seen} satellites, {accuracy}",
                    {"lat": lat, "lon": lon, "satellites": satellites, "accuracy_m": accuracy_m},
                )
            cause = "; ".join(fault.text for fault in faults.active()) or "no fix yet"
        return Outcome("FAIL", f"{cause}. Check with `cgps` and give the antenna open sky, or set --position")

    def _model(self) -> Outcome:
        tagger = self._tagger
        shown_thresholds(tagger.bundle.manifest, self._settings)
        self._square = tagger.bundle.manifest.square
        started = time.perf_counter()
        tagger.scores(np.zeros(WINDOW_S * 16_000, np.float32), 16_000)
        taken_s = time.perf_counter() - started
        summary = f"{tagger.id} on {tagger.backend.name} takes {taken_s * 1000:.0f} ms a window"
        if taken_s > WINDOW_S:
            return Outcome(
                "FAIL", f"{summary}, so it cannot keep up; raise --threads or export a smaller model"
            )
        return Outcome("ok", f"{summary} and passes its known-answer test")

    def _map(self) -> Outcome:
        if not self._settings.map and not self._settings.overpass_url:
            return Outcome("warn", NO_MAP)
        with Surroundings(self._settings) as surroundings:
            if not self._position:
                return Outcome("warn", "cannot be looked up without a position")
            place = surroundings.at(self._position, self._square)
        if not place.pairs:
            return Outcome(
                "FAIL", f"{place.why_none}; check that the position is LAT,LON and that the map covers it"
            )
        return Outcome("ok", f"{len(place.pairs)} tags around the node")

    def _broker(self) -> Outcome:
        if not self._settings.mqtt:
            return Outcome("warn", "none, so records go to stdout; set --mqtt")
        try:
            return Outcome("ok", check_broker(self._settings))
        except SecondClientRefused as error:
            return Outcome("warn", str(error))

    def _fleet(self) -> Outcome:
        from geoat_edge.fleet.state import trusted_key

        key = trusted_key(self._settings).id
        return Outcome("ok", f"takes orders that are signed with the key {key}", {"key": key})

    def _clock(self) -> Outcome:
        now, clock = utc_at(time.monotonic(), self._gps_offset)
        if clock == "unsynced":
            return Outcome(
                "warn",
                f"{format_time(now)}, set by neither NTP nor GPS, which the node reports as a fault; "
                "run `sudo timedatectl set-ntp true`",
            )
        return Outcome("ok", f"{format_time(now)} by {clock.upper()}")

    def _disk(self) -> Outcome:
        folder = self._settings.state_dir
        try:
            with tempfile.TemporaryFile(dir=self._settings.state_path("."), buffering=0) as probe:
                probe.write(bytes(4096))
                os.fsync(probe.fileno())
        except OSError as error:
            return Outcome(
                "FAIL", f"cannot write to {folder}: {error.strerror}; mend the disk, or set --state-dir"
            )
        free_mb = shutil.disk_usage(folder).free / 1e6
        if free_mb < LEAST_FREE_MB:
            return Outcome(
                "FAIL", f"only {free_mb:.0f} MB free in {folder}; delete something, or set --state-dir"
            )
        return Outcome("ok", f"{free_mb:.0f} MB free in {folder}")


def _describe(heard: Heard, by_daemon: bool) -> Outcome:
    tuning, level = heard.tuning, heard.level
    if not (tuning and level):
        return Outcome("FAIL", f"the running daemon says: {'; '.join(heard.faults)}")
    opened, calibration = tuning.opened, tuning.calibration
    top = dict(sorted(heard.scores.items(), key=lambda pair: -pair[1])[:TOP_SCORES])
    problems = heard.faults + ["it clips; lower its gain with alsamixer"] * ("clipped" in heard.flags)
    through = ", through the running daemon," if by_daemon else ""
    parts = [
        f"{opened.name!r} at {opened.rate} Hz{through} hears LAeq {level.LAeq:.0f} {level.unit}",
        *problems,
    ]
    if top and not is_deaf(heard.flags):
        parts.append("top scores " + ", ".join(f"{label} {score:.2f}" for label, score in top.items()))
    parts.append(
        ", ".join(
            f"channel {number}: {dbfs:.0f} dBFS" + " (used)" * (number == tuning.channel)
            for number, dbfs in enumerate(tuning.channel_levels, 1)
        )
    )
    is_doubtful = not (problems or calibration) and level.LAeq < VERY_FAINT_DBFS
    if is_doubtful:
        parts.insert(1, "that is very faint, unless the place is silent: check the gain and the cable")
    if not calibration:
        parts.append("`geoat-edge calibrate` gives dB SPL")
    facts = {
        "name": opened.name,
        "rate": opened.rate,
        "channel": tuning.channel,
        "channel_levels_dbfs": tuning.channel_levels,
        "LAeq": level.LAeq,
        "unit": level.unit,
        "calibration": calibration.model_dump(mode="json") if calibration else None,
        "scores": top,
        "from_daemon": by_daemon,
    }
    return Outcome("FAIL" if problems else "warn" if is_doubtful else "ok", "; ".join(parts), facts)

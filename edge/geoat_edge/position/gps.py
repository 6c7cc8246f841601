"""Position and time from gpsd.

gpsd-py3 decodes the reports, but the connection is made here: its own is one global socket without a timeout,
and its polling returns an old fix as if it were new.
"""

import contextlib
import json
import math
import re
import socket
import threading
import time
from typing import Any

import gpsd
from pydantic import AwareDatetime, TypeAdapter

from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.messages import Position
from geoat_edge.position.fixes import FixHistory
from geoat_edge.position.settings import GpsSettings

SILENCE_S = 5.0  # after which the connection is made anew, which also makes gpsd reopen its receiver
RECONNECT_S = 1.0
_MAX_LINE_BYTES = 65536
_WATCH = b'?WATCH={"enable":true,"json":true,"raw":1};\n'
_VERDICT = re.compile(rb"\$..(?:GGA,(?:[^,]*,){5}|RMC,[^,]*,)([0-9AV]),")
_VOID_FOR_S = 2.0  # a receiver may change to a binary protocol, and send no further sentence
_FAULT_CODES = ("gps.unreachable", "gps.no_receiver", "gps.no_fix")
_TIME = TypeAdapter(AwareDatetime)


class Gps:
    def __init__(self, settings: GpsSettings, faults: FaultRegister) -> None:
        self._faults = faults
        self._address = settings.gpsd_address
        self._name = f"gpsd at {settings.gpsd}"
        self._fixes = FixHistory()
        self._satellites: int | None = None
        self._void_until = 0.0
        self._connection: socket.socket | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gps", daemon=True)

    def __enter__(self) -> "Gps":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        if connection := self._connection:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._thread.join(timeout=1)

    def position(self, at_monotonic: float | None = None) -> Position | None:
        """The fix nearest to that `time.monotonic()` instant, by default now, if one is within 5 s of it."""
        return self._fixes.nearest(time.monotonic() if at_monotonic is None else at_monotonic)

    def fix_age_s(self) -> float | None:
        return self._fixes.age_s(time.monotonic())

    def utc_offset(self) -> float | None:
        """UTC in Unix seconds minus `time.monotonic()`, once the receiver's time has proved steady."""
        return self._fixes.utc_offset(time.monotonic())

    def accuracy_m(self) -> float | None:
        return self._fixes.accuracy_m()

    def satellites(self) -> int | None:
        """How many the receiver last said that it uses."""
        return self._satellites

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                self._watch()
            except TimeoutError:
                self._report("gps.unreachable", f"{self._name} does not answer")
            except OSError as error:
                self._report("gps.unreachable", f"cannot reach {self._name}: {error.strerror or error}")
            except (ValueError, KeyError, TypeError):
                self._report("gps.unreachable", f"{self._name} does not speak gpsd's protocol")
            self._closing.wait(RECONNECT_S)

    def _watch(self) -> None:
        with (
            socket.create_connection(self._address, SILENCE_S) as connection,
            connection.makefile("rb") as lines,
        ):
            self._connection = connection

            def receive() -> bytes:
                if not (line := lines.readline(_MAX_LINE_BYTES)):
                    raise ConnectionError("it closed the connection")
                return line

            if json.loads(receive())["class"] != "VERSION":
                raise ValueError
            connection.sendall(_WATCH)
            connected, has_receiver = time.monotonic(), True
            try:
                while not self._closing.is_set():
                    line = receive()
                    report: Any = json.loads(line) if line.startswith(b"{") else {"class": "NMEA"}
                    if report["class"] == "NMEA":
                        self._note_sentence(line)
                    elif report["class"] == "TPV":
                        self._take(report, time.monotonic())
                    elif report["class"] == "SKY":
                        self._satellites = report.get("uSat", self._satellites)
                    elif report["class"] == "DEVICES":
                        has_receiver = bool(report["devices"])
                    if report["class"] == "TPV" or time.monotonic() - connected > SILENCE_S:
                        self._report("gps.no_fix", "the GPS receiver has no fix")
                    elif not has_receiver:
                        problem = f"{self._name} has no receiver; if one is plugged in, restart gpsd"
                        self._report("gps.no_receiver", problem)
            except TimeoutError:
                if has_receiver:
                    self._report("gps.no_receiver", f"{self._name} sends nothing from its receiver")

    def _note_sentence(self, sentence: bytes) -> None:
        """gpsd 3.22 reports a GGA that says "no fix" as a fix, if it has coordinates and satellites."""
        if verdict := _VERDICT.match(sentence):
            self._void_until = time.monotonic() + _VOID_FOR_S if verdict[1] in b"0V" else 0

    def _take(self, report: dict[str, Any], received: float) -> None:
        fix = gpsd.GpsResponse.from_json({"active": 1, "tpv": [report], "sky": [{}]})
        # The library reads a missing coordinate as 0, and some receivers send 0, 0 for "no fix".
        is_located = {"lat", "lon"} <= report.keys() and (fix.lat, fix.lon) != (0, 0)
        has_fix = fix.mode >= 2 and received >= self._void_until
        if has_fix and is_located and abs(fix.lat) <= 90 and abs(fix.lon) <= 180:
            utc = _TIME.validate_python(fix.time).timestamp() if fix.time else None
            self._fixes.add(fix.lat, fix.lon, utc, received, report.get("speed"), _accuracy_m(report))

    def _report(self, code: str, problem: str) -> None:
        """It is the one fault of the GPS, unless the last fix still holds."""
        is_fault = not (self._fixes.is_current(time.monotonic()) or self._closing.is_set())
        for each in _FAULT_CODES:
            self._faults.set(each, problem if is_fault and each == code else None)


def _accuracy_m(report: dict[str, Any]) -> float | None:
    """gpsd's estimate of the horizontal error. Zero stands for unknown."""
    return report.get("eph") or math.hypot(report.get("epx", 0), report.get("epy", 0)) or None

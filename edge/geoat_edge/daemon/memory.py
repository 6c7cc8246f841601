"""What a node must know again after a crash: its open events and alerts, and its cell under `--coarsen`.

Two copies spare the card. The quick one is overwritten in place and never synced, so it outlives a kill, and
the kernel saves it twice a minute. The safe one outlives a power cut, and is written only when an alert
starts, or the node comes to stand in another cell. It takes turns between two files, so that a cut while one
is written leaves the other.
"""

import contextlib
import os
import threading
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from pydantic import Field

from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.files import sync
from geoat_edge.core.messages import Alert, Event, Message, Position
from geoat_edge.pipeline import Pipeline
from geoat_edge.privacy import STANDING_WINDOWS, coarsened
from geoat_edge.settings import RecordSettings
from geoat_edge.sinks.sink import Findings

QUICK, SAFE = "unfinished.json", ("unfinished-even.json", "unfinished-odd.json")
PATIENCE_S = 0.5  # with a card that hangs
# Of more open alerts than this, each window brings only the stalest up to date.
FRESH_ALERTS = 4

Left = TypeVar("Left", Event, Alert)


class Unfinished(Message):
    """The messages to send if the node dies now."""

    version: Literal[1] = 1
    serial: int = 0  # counts the safe copies, and tells whether the quick one is older
    events: list[Event] = Field(default_factory=list)
    alerts: list[Alert] = Field(default_factory=list)
    cell: Position | None = None
    cell_m: float | None = None


class _Safe(NamedTuple):
    """What the safe copy holds."""

    serial: int
    cell: Position | None
    ends: set[str]


class CrashMemory:
    def __init__(self, settings: RecordSettings, faults: FaultRegister) -> None:
        self._settings, self._folder, self._faults = settings, settings.state_dir, faults
        self._endings: dict[str, tuple[Alert, bytes]] = {}  # the stalest first
        self._writer: threading.Thread | None = None

    def serve(self, pipeline: Pipeline) -> None:
        """Sends what the last run left open, and from then on keeps what is open in this one."""
        quick, safe = self._read(QUICK), max(map(self._read, SAFE), key=lambda copy: copy.serial)
        kept = quick if quick.serial >= safe.serial else safe
        self._quick = quick.model_dump_json().encode()
        self._safe = _Safe(kept.serial, safe.cell, {alert.id for alert in safe.alerts})
        self._cell, self._cell_m, self._is_first_cell = kept.cell, kept.cell_m, True
        if kept.cell and kept.cell_m:
            pipeline.coarsener.hold(kept.cell, kept.cell_m, STANDING_WINDOWS)
        pipeline.remember = lambda findings: self._remember(pipeline, findings)
        labels = pipeline.events.thresholds
        alerts = {alert.id: alert for alert in (*quick.alerts, *kept.alerts)}.values()
        left = Findings(
            events=[self._private(event, labels) for event in quick.events if event.label in labels],
            alerts=[self._private(alert, labels) for alert in sorted(alerts, key=_in_order)],
        )
        pipeline.hand_out(left)

    def _private(self, message: Left, labels: Container[str]) -> Left:
        """The settings may have become stricter since it was kept."""
        changes: dict[str, object] = {}
        if message.position and self._settings.coarsen:
            changes["position"] = coarsened(message.position, self._settings.coarsen)
        if isinstance(message, Alert):
            changes["tags"] = [tag for tag in message.tags if tag.label in labels]
        return message.model_copy(update=changes)

    def _remember(self, pipeline: Pipeline, findings: Findings) -> None:
        coarsener = pipeline.coarsener
        # A bus enters a new cell every few windows, and only where it stands can a restart add to a leak.
        if (
            findings.record
            and coarsener.cell
            and (self._is_first_cell or coarsener.windows >= STANDING_WINDOWS)
        ):
            self._cell, self._cell_m, self._is_first_cell = coarsener.cell, coarsener.cell_m, False
        alerts = [(alert, alert.model_dump_json().encode()) for alert in findings.alerts]
        alerts += self._crash_endings(pipeline, FRESH_ALERTS if findings.record else 0)
        ends = {alert.id: text for alert, text in alerts if alert.state == "end"}
        safe, safe_text = self._safe, None
        if self._cell != safe.cell or not ends.keys() <= safe.ends:
            safe = _Safe(safe.serial + 1, self._cell, set(ends))
            safe_text = self._text(safe.serial, [], ends.values())
        events = [*findings.events, *pipeline.events.endings()]
        text = self._text(safe.serial, events, (text for _, text in alerts))
        if text != self._quick and not (self._writer and self._writer.is_alive()):
            self._writer = threading.Thread(
                target=self._write, args=[text, safe, safe_text], name="memory", daemon=True
            )
            self._writer.start()
            self._writer.join(PATIENCE_S)

    def _text(self, serial: int, events: list[Event], alerts: Iterable[bytes]) -> bytes:
        rest = Unfinished(serial=serial, events=events, cell=self._cell, cell_m=self._cell_m)
        return (
            rest.model_dump_json().encode().replace(b'"alerts":[]', b'"alerts":[%s]' % b",".join(alerts), 1)
        )

    def _crash_endings(self, pipeline: Pipeline, fresh: int) -> Iterable[tuple[Alert, bytes]]:
        watches = pipeline.alerts.open_watches()
        kept = [name for name in self._endings if name in watches]
        self._endings = {name: self._endings[name] for name in kept[fresh:]}
        for name in (*kept[:fresh], *(watches.keys() - kept)):
            ending = watches[name].message("crash")
            self._endings[name] = ending, ending.model_dump_json().encode()
        return self._endings.values()

    def _read(self, name: str) -> Unfinished:
        with contextlib.suppress(OSError, ValueError):
            return Unfinished.model_validate_json((self._folder / name).read_bytes())
        return Unfinished()

    def _write(self, text: bytes, safe: _Safe, safe_text: bytes | None) -> None:
        fault = None
        try:
            _overwrite(self._settings.state_path(QUICK), text)
            if safe_text:
                _overwrite(self._folder / SAFE[safe.serial % 2], safe_text, synced=True)
            self._quick, self._safe = text, safe
        except OSError as error:
            fault = (
                f"a crash would leave events and alerts open: cannot write {self._folder}: {error.strerror}"
            )
        self._faults.set("state.disk", fault)


def _overwrite(path: Path, text: bytes, synced: bool = False) -> None:
    file = os.open(path, os.O_WRONLY | os.O_CREAT | (os.O_DSYNC if synced else 0), 0o600)
    try:
        size = os.fstat(file).st_size
        # Padded, since truncating a file makes ext4 write it out at once.
        left = text.ljust(size)
        while left:
            left = left[os.write(file, left) :]
    finally:
        os.close(file)
    if synced and not size:
        sync(path.parent)


def _in_order(alert: Alert) -> tuple[float, bool]:
    return alert.time.timestamp() if alert.time else 0, alert.state == "end"

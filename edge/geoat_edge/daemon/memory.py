"""What a node must know again after a crash: its open events and alerts, and its cell under `--coarsen`.

Two copies spare the card. The quick one is overwritten in place and never synced, so it outlives a kill, and
the kernel saves it twice a minute. The safe one outlives a power cut, and is written only when an alert
starts or ends, or the node comes to stand in another cell.
"""

import contextlib
import os
import threading
from collections.abc import Container
from typing import Literal, TypeVar

from pydantic import Field

from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.files import write_atomically
from geoat_edge.core.messages import Alert, Event, Message, Position
from geoat_edge.pipeline import Pipeline
from geoat_edge.privacy import STANDING_WINDOWS, coarsened
from geoat_edge.settings import RecordSettings
from geoat_edge.sinks.sink import Findings

QUICK, SAFE = "unfinished.json", "unfinished-safe.json"
PATIENCE_S = 0.5  # with a card that hangs

Left = TypeVar("Left", Event, Alert)


class Unfinished(Message):
    """The messages to send if the node dies now."""

    version: Literal[1] = 1
    events: list[Event] = Field(default_factory=list)
    alerts: list[Alert] = Field(default_factory=list)
    cell: Position | None = None
    cell_m: float | None = None


class CrashMemory:
    def __init__(self, settings: RecordSettings, faults: FaultRegister) -> None:
        self._settings, self._folder, self._faults = settings, settings.state_dir, faults
        self._quick = self._safe = Unfinished()
        self._writer: threading.Thread | None = None

    def serve(self, pipeline: Pipeline) -> None:
        """Sends what the last run left open, and from then on keeps what is open in this one."""
        self._quick, self._safe = quick, safe = self._read(QUICK), self._read(SAFE)
        kept = quick if quick.cell else safe
        self._cell, self._cell_m, self._is_first_cell = kept.cell, kept.cell_m, True
        if kept.cell and kept.cell_m:
            pipeline.coarsener.hold(kept.cell, kept.cell_m, STANDING_WINDOWS)
        pipeline.remember = lambda findings: self._remember(pipeline, findings)
        labels = pipeline.events.thresholds
        alerts = {alert.id: alert for alert in (*safe.alerts, *quick.alerts)}.values()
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
        unfinished = Unfinished(
            events=[*findings.events, *pipeline.events.endings()],
            alerts=[*findings.alerts, *pipeline.alerts.endings("crash")],
            cell=self._cell,
            cell_m=self._cell_m,
        )
        if unfinished != self._quick and not (self._writer and self._writer.is_alive()):
            self._writer = threading.Thread(target=self._write, args=[unfinished], name="memory", daemon=True)
            self._writer.start()
            self._writer.join(PATIENCE_S)

    def _read(self, name: str) -> Unfinished:
        with contextlib.suppress(OSError, ValueError):
            return Unfinished.model_validate_json((self._folder / name).read_bytes())
        return Unfinished()

    def _write(self, unfinished: Unfinished) -> None:
        text, fault = unfinished.model_dump_json().encode(), None
        try:
            with os.fdopen(
                os.open(self._settings.state_path(QUICK), os.O_WRONLY | os.O_CREAT, 0o600), "wb"
            ) as file:
                # Padded, since truncating a file makes ext4 write it out at once.
                file.write(text.ljust(os.fstat(file.fileno()).st_size))
            if _gist(unfinished) != _gist(self._safe):
                ends = [alert for alert in unfinished.alerts if alert.state == "end"]
                safe = unfinished.model_copy(update={"events": [], "alerts": ends})
                write_atomically(self._folder / SAFE, safe.model_dump_json().encode(), mode=0o600)
                self._safe = unfinished
            self._quick = unfinished
        except OSError as error:
            fault = (
                f"a crash would leave events and alerts open: cannot write {self._folder}: {error.strerror}"
            )
        self._faults.set("state.disk", fault)


def _in_order(alert: Alert) -> tuple[float, bool]:
    return alert.time.timestamp() if alert.time else 0, alert.state == "end"


def _gist(unfinished: Unfinished) -> object:
    return {alert.id for alert in unfinished.alerts if alert.state == "end"}, unfinished.cell

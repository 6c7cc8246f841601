"""The installer's view: a live level meter, under the table of the latest records."""

import sys
from collections.abc import Sequence

from rich.console import Console
from rich.live import Live
from rich.text import Text
from typing_extensions import Self

from geoat_edge.sinks.sink import Findings
from geoat_edge.sinks.terminal import RecordPrinter
from geoat_edge.sources.source import LiveSource

WIDTH = 30
RANGES = {"dBFS": (-90, 0), "dB SPL": (20, 110)}


class LevelMeter(RecordPrinter):
    def __init__(self, source: LiveSource) -> None:
        super().__init__()
        self._source = source
        self._holding: list[str] = []
        console = Console(soft_wrap=True)
        self._live = Live(
            console=console,
            get_renderable=self._line,
            refresh_per_second=8,
            transient=True,
            redirect_stderr=sys.stderr.isatty(),
        )

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def take(self, findings: Findings) -> None:
        super().take(findings)
        for alert in findings.alerts:
            others = [rule for rule in self._holding if rule != alert.rule]
            self._holding = [*others, alert.rule] if alert.state == "start" else others

    def _line(self) -> Text:
        level, calibration = self._source.recent_level(), self._source.calibration
        if level is None:
            return Text("waiting for sound", "dim")
        level, unit = (level + calibration.offset_db, "dB SPL") if calibration else (level, "dBFS")
        return meter_line(level, unit, self._holding)


def meter_line(level: float, unit: str, holding: Sequence[str]) -> Text:
    low, high = RANGES[unit]
    lit = min(WIDTH, max(0, round(WIDTH * (level - low) / (high - low))))
    colour = "red" if lit > 0.85 * WIDTH else "yellow" if lit > 0.65 * WIDTH else "green"
    alerts = f"  ALERT: {', '.join(holding)}" if holding else ""
    bar = ("#" * lit, colour), ("." * (WIDTH - lit), "dim")
    return Text.assemble(f"LAeq {level:6.1f} {unit} [", *bar, "]", (alerts, "bold red"), no_wrap=True)

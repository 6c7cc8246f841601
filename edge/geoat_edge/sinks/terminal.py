"""Records on stdout: a table on a terminal, JSON Lines otherwise. Each line is flushed."""

import logging
import sys
from datetime import timedelta

from geoat_edge.core.messages import Record, format_time
from geoat_edge.core.text import printable
from geoat_edge.sinks.sink import Findings, Sink

log = logging.getLogger(__name__)


class AlertLog(Sink):
    def take(self, findings: Findings) -> None:
        for alert in findings.alerts:
            when = format_time(alert.time) if alert.time else f"{alert.offset_s or 0:.0f} s into {alert.file}"
            why = f" ({alert.reason})" if alert.reason else ""
            levels = f"LAeq {alert.LAeq:.1f} {alert.unit} over {alert.duration_s:.0f} s"
            heard = "".join(f", {tag.label}" for tag in alert.tags[:3])
            log.info("alert %r %ss%s at %s: %s%s", alert.rule, alert.state, why, when, levels, heard)


class RecordPrinter(Sink):
    def __init__(self) -> None:
        self._is_terminal = sys.stdout.isatty()
        self._heading: tuple[str | None, str] | None = None

    def take(self, findings: Findings) -> None:
        if record := findings.record:
            print(self._table_lines(record) if self._is_terminal else record.model_dump_json(), flush=True)

    def _table_lines(self, record: Record) -> str:
        lines, level = [], record.level
        if self._heading != (record.file, level.unit):
            if record.file:
                lines += ["", record.file] if self._heading else [record.file]
            self._heading = (record.file, level.unit)
            when = "TIME (UTC)" if record.start else "OFFSET"
            lines.append(f"{when:19}  {'POSITION':20}  {'LAeq ' + level.unit:>11}  {'LAFmax':>6}  TAGS")
        when = str(timedelta(seconds=int(record.offset_s or 0)))
        if record.start:
            when = format_time(record.start)[:19].replace("T", " ")
        place = f"{record.position.lat:.5f},{record.position.lon:.5f}" if record.position else "-"
        tags = ", ".join(f"{tag.label} {tag.score:.2f}" for tag in record.tags) or "-"
        flags = f"  [{', '.join(record.flags)}]" if record.flags else ""
        lines.append(f"{when:19}  {place:20}  {level.LAeq:11.1f}  {level.LAFmax:6.1f}  {tags}{flags}")
        return "\n".join(map(printable, lines))

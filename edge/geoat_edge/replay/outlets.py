"""The pipeline of a replay, with its sinks."""

from collections.abc import Mapping
from contextlib import ExitStack

from geoat_edge.alerts.rules import read_rules
from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.pipeline import Pipeline
from geoat_edge.settings import ReplaySettings
from geoat_edge.sinks.files.formats import Audacity, format_of
from geoat_edge.sinks.files.journal import Journal
from geoat_edge.sinks.files.output import open_files
from geoat_edge.sinks.sink import Findings, Sink
from geoat_edge.sinks.terminal import AlertLog, RecordPrinter


class _RuleFaults(Sink):
    """Fails the job, after its files are written, if a rule could not be judged in some of it."""

    def __init__(self, faults: FaultRegister) -> None:
        self._faults = faults
        self._first: str | None = None

    def take(self, findings: Findings) -> None:
        self._first = self._first or next((fault.text for fault in self._faults.active()), None)

    def __exit__(self, *failure: object) -> None:
        if self._first and not any(failure):
            raise InputError(self._first)


def open_pipeline(
    stack: ExitStack,
    settings: ReplaySettings,
    thresholds: dict[str, float],
    job: str,
    lengths_s: Mapping[str | None, float],
) -> tuple[Pipeline, Journal | None]:
    """Also gives the journal, with the records of an interrupted run of this job.

    If the stack ends without an error, open events end, files appear, and the broker has everything.
    """
    if settings.alerts and not settings.rules:
        raise UsageError("--alerts needs --rules")
    if settings.alerts and issubclass(format_of(settings.alerts), Audacity):
        raise UsageError(f"--alerts: {settings.alerts} must end in .jsonl, .csv or .geojson")
    rules, faults = read_rules(settings, thresholds), FaultRegister()
    sinks: list[Sink] = [] if settings.mqtt or settings.output else [RecordPrinter()]
    if settings.alerts:
        sinks.append(stack.enter_context(_RuleFaults(faults)))
    elif rules and not settings.mqtt:
        sinks.append(AlertLog())
    if settings.mqtt:
        from geoat_edge.sinks.broker import ReplayBrokerSink

        sinks.append(stack.enter_context(ReplayBrokerSink(settings)))
    paths = {"windows": settings.output, "events": settings.events, "alerts": settings.alerts}
    journal, files = open_files(stack, paths, job, settings.overwrite, lengths_s)
    pipeline = Pipeline(settings, files + sinks, faults)
    pipeline.follow(settings, thresholds, rules)
    stack.push(lambda failure, *_: None if failure else pipeline.interrupt("stopped"))
    for record in journal.records() if journal else ():
        pipeline.take_again(record)  # to the broker too, under the same id, in case it never left
    return pipeline, journal

"""The pipeline of a replay, with its sinks."""

from collections.abc import Mapping
from contextlib import ExitStack

from geoat_edge.pipeline import Pipeline
from geoat_edge.settings import ReplaySettings
from geoat_edge.sinks.files.output import open_files
from geoat_edge.sinks.sink import Sink
from geoat_edge.sinks.terminal import RecordPrinter


def open_pipeline(
    stack: ExitStack,
    settings: ReplaySettings,
    thresholds: dict[str, float],
    job: str,
    lengths_s: Mapping[str | None, float],
) -> tuple[Pipeline, dict[str, int]]:
    """Also gives how many windows of each file an interrupted run of this job has tagged.

    If the stack ends without an error, open events end, files appear, and the broker has everything.
    """
    sinks: list[Sink] = [] if settings.mqtt or settings.output else [RecordPrinter()]
    if settings.mqtt:
        from geoat_edge.sinks.broker import ReplayBrokerSink

        sinks.append(stack.enter_context(ReplayBrokerSink(settings)))
    paths = {"windows": settings.output, "events": settings.events}
    journal, files = open_files(stack, paths, job, settings.overwrite, lengths_s)
    pipeline = Pipeline(settings, thresholds, files + sinks)
    stack.push(lambda failure, *_: None if failure else pipeline.interrupt())
    for record in journal.records() if journal else ():
        pipeline.take(record)  # to the broker again too, under the same id, in case it never left
    return pipeline, journal.counts() if journal else {}

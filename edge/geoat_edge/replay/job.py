"""A whole replay: recordings in, records out, with one bad file costing no other."""

import contextlib
import hashlib
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import WINDOW_S, Record
from geoat_edge.core.progress import progress_bar
from geoat_edge.core.text import printable
from geoat_edge.maps.surroundings import Surroundings
from geoat_edge.model.bundle import Bundle
from geoat_edge.model.loading import choose_bundle
from geoat_edge.pipeline import shown_thresholds
from geoat_edge.replay.outlets import open_pipeline
from geoat_edge.replay.pieces import Defect, cut_pieces
from geoat_edge.replay.whereabouts import Whereabouts
from geoat_edge.replay.workers import start_workers
from geoat_edge.settings import RecordSettings, ReplaySettings
from geoat_edge.sources.recordings import Source, find_files, read_sources

# A change to one of these changes the records, so it gives them new ids and cannot resume an old job.
SHAPING_SETTINGS = {*RecordSettings.model_fields, "position", "track", "map", "overpass"} - {"state_dir"}

log = logging.getLogger(__name__)


class Failures:
    """Names each bad input at once, and sums them up at the end."""

    def __init__(self, at_once: bool) -> None:
        self._at_once = at_once
        self._messages: list[str] = []

    def add(self, message: str) -> None:
        message = printable(message)
        self._messages.append(message)
        if self._at_once:
            log.error("%s", message)

    def raise_if_any(self, windows: int) -> None:
        if self._messages:
            count = len(self._messages)
            summary = (
                f"{count} {'input' if count == 1 else 'inputs'} had a defect; {windows} windows were tagged"
            )
            raise InputError(summary if self._at_once else self._messages[0])


def replay(paths: Sequence[Path], settings: ReplaySettings) -> None:
    failures = Failures(at_once=len(paths) > 1 or paths[0].is_dir())
    with progress_bar() as progress:
        files = find_files(paths, failures.add)
        found = read_sources(files, settings, failures.add)
        sources = list(progress.track(found, len(files), description="Reading headers"))
    failures.raise_if_any(_tag(sources, settings, failures) if sources else 0)


def _tag(sources: list[Source], settings: ReplaySettings, failures: Failures) -> int:
    with contextlib.ExitStack() as stack:
        surroundings = stack.enter_context(Surroundings(settings))
        bundle = choose_bundle(settings)
        thresholds = shown_thresholds(bundle.manifest, settings)
        whereabouts = Whereabouts(settings, surroundings, bundle.manifest.square)
        keys = _keys(sources, settings, bundle)
        total = sum(source.windows for source in sources)
        edited = [path.stat().st_mtime_ns for path in (settings.track, settings.map) if path]
        tag_pieces = stack.enter_context(start_workers(settings, bundle.id, total))
        job = _digest(*keys, *edited, *(source.name for source in sources))
        lengths_s: dict[str | None, float] = {source.name: source.recording.duration_s for source in sources}
        pipeline, done = open_pipeline(stack, settings, thresholds, job, lengths_s)
        if windows := sum(done.values()):
            log.info("resuming after %d of %d windows", windows, total)

        # A table on the terminal is its own sign of progress.
        progress = stack.enter_context(
            progress_bar(bool(settings.output or settings.mqtt or not sys.stdout.isatty()))
        )
        task = progress.add_task("Tagging", total=total, completed=windows)
        pieces = (
            piece
            for source, key in zip(sources, keys, strict=True)
            for piece in cut_pieces(source, key, done.get(source.name, 0), whereabouts.at)
        )
        for record in _new_records(tag_pieces(pieces), sources, done, failures):
            pipeline.take(record)
            progress.advance(task)
            windows += 1
        return windows


def _new_records(
    results: Iterable[Record | Defect], sources: list[Source], done: dict[str, int], failures: Failures
) -> Iterator[Record]:
    """A file ends at its first defect."""
    broken: set[str | None] = set()
    for result in results:
        if result.file in broken:
            continue
        if isinstance(result, Defect):
            broken.add(result.file)
            failures.add(result.message)
        elif (result.offset_s or 0) >= done.get(result.file or "", 0) * WINDOW_S:
            yield result
    for source in sources:
        if source.recording.defect and source.name not in broken:
            failures.add(f"{source.name}: {source.recording.defect}")


def _keys(sources: list[Source], settings: ReplaySettings, bundle: Bundle) -> list[str]:
    manner = bundle.id, settings.model_dump_json(include=SHAPING_SETTINGS)
    paths = [source.recording.path for source in sources]
    return [
        _digest(manner, path.resolve(), path.stat().st_mtime_ns, source.recording.frames, source.start)
        for source, path in zip(sources, paths, strict=True)
    ]


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

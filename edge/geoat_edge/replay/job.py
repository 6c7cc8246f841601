"""A whole replay: recordings in, records out."""

import contextlib
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from geoat_edge.audio.excerpts import Excerpt
from geoat_edge.audio.pipes import is_pipe, open_pipe
from geoat_edge.audio.times import in_zone
from geoat_edge.core.errors import UsageError
from geoat_edge.core.heap import keep_freed_memory
from geoat_edge.core.messages import WINDOW_S, Record
from geoat_edge.core.progress import progress_bar
from geoat_edge.core.zones import zone_named
from geoat_edge.maps.surroundings import Surroundings
from geoat_edge.model.loading import choose_bundle, load_tagger
from geoat_edge.pipeline import shown_thresholds
from geoat_edge.replay.defects import Defects
from geoat_edge.replay.identity import job_key, source_keys
from geoat_edge.replay.outlets import open_pipeline
from geoat_edge.replay.pieces import Defect, cut_pieces, tag_excerpt
from geoat_edge.replay.whereabouts import Whereabouts
from geoat_edge.replay.workers import count_processes, start_workers
from geoat_edge.settings import ReplaySettings
from geoat_edge.sources.folders import find_files
from geoat_edge.sources.recordings import RecordingSource, hide_positions, pipe_source, read_sources

log = logging.getLogger(__name__)


def replay(paths: Sequence[Path], settings: ReplaySettings) -> None:
    keep_freed_memory()
    zone = zone_named(settings.timezone) if settings.timezone else None
    try:
        given = settings.start and in_zone(settings.start, zone)
    except ValueError as error:
        raise UsageError(f"--start: {error}") from None
    defects = Defects(at_once=len(paths) > 1 or paths[0].is_dir())
    if any(map(is_pipe, paths)):
        if len(paths) > 1 or settings.scheduler:
            raise UsageError("a pipe must be the only input, and cannot go to a --scheduler")
        with open_pipe(paths[0], settings.channel) as (recording, excerpts):
            windows = _tag([pipe_source(recording, given)], settings, defects, excerpts)
    else:
        with progress_bar() as progress:
            files = find_files(paths, defects.add)
            found = read_sources(files, given, zone, defects.add)
            sources = list(progress.track(found, len(files), description="Reading headers"))
        windows = _tag(hide_positions(sources) if settings.coarsen else sources, settings, defects)
    defects.raise_if_any(windows)


def _tag(
    sources: list[RecordingSource],
    settings: ReplaySettings,
    defects: Defects,
    piped: Iterable[Excerpt] | None = None,
) -> int:
    """Returns how many windows were tagged."""
    if settings.track:
        for name in (source.name for source in sources if not source.start):
            defects.add(f"{name}: --track needs to know when this was recorded; give --start or --timezone")
        sources = [source for source in sources if source.start]
    if not sources:
        return 0
    with contextlib.ExitStack() as stack:
        surroundings = stack.enter_context(Surroundings(settings))
        bundle = choose_bundle(settings)
        thresholds = shown_thresholds(bundle.manifest, settings)
        whereabouts = Whereabouts(settings, surroundings, bundle.manifest.square)
        keys = source_keys(sources, settings, bundle.id)
        total = None if piped else sum(source.windows for source in sources)
        processes = 1 if piped else count_processes(settings, bundle, sources)
        tag_pieces = stack.enter_context(start_workers(settings, bundle, processes))
        job = job_key(sources, keys, settings)
        lengths_s: dict[str | None, float] = {source.name: source.recording.duration_s for source in sources}
        pipeline, journal = open_pipeline(stack, settings, thresholds, job, lengths_s)
        done, windows = _progress_of(journal.records() if journal else (), defects)
        if windows:
            log.info("resuming after %d of %d windows", windows, total)

        # A table on the terminal is its own sign of progress.
        progress = stack.enter_context(
            progress_bar(bool(total and (settings.output or settings.mqtt or not sys.stdout.isatty())))
        )
        task = progress.add_task("Tagging", total=total, completed=windows)
        pieces = (
            piece
            for source, key in zip(sources, keys, strict=True)
            for piece in cut_pieces(source, key, done.get(source.name, 0), whereabouts.at)
        )
        results = (
            _tag_pipe(piped, sources[0], keys[0], whereabouts, settings) if piped else tag_pieces(pieces)
        )
        for result in results:
            if isinstance(result, Defect):
                defects.add(result.message, result.file)
            else:
                pipeline.take(result)
                progress.advance(task)
                windows += 1
        for source in sources:
            if source.recording.defect:
                defects.add(f"{source.name}: {source.recording.defect}", source.name)
        return windows


def _tag_pipe(
    excerpts: Iterable[Excerpt],
    source: RecordingSource,
    key: str,
    whereabouts: Whereabouts,
    settings: ReplaySettings,
) -> Iterator[Record | Defect]:
    tagger = load_tagger(settings)
    for excerpt in excerpts:
        spot = whereabouts.at(source, excerpt.offset_s + len(excerpt.samples) / source.recording.rate / 2)
        yield from tag_excerpt(excerpt, source, key, spot, tagger, settings)


def _progress_of(resumed: Iterable[Record], defects: Defects) -> tuple[dict[str | None, int], int]:
    """The number of each file's next window, and how many records there are. Names their damage again."""
    done: dict[str | None, int] = {}
    count = 0
    for record in resumed:
        number, due = int((record.offset_s or 0) // WINDOW_S), done.get(record.file, 0)
        if number > due or "gap" in record.flags:
            defects.add(f"{record.file}: it is damaged after {due * WINDOW_S} s", record.file)
        done[record.file], count = number + 1, count + 1
    return done, count

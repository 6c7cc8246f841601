"""A job's output. Files appear whole when the job ends; until then its records wait in a journal."""

import filecmp
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from geoat_edge.core.errors import UsageError
from geoat_edge.core.files import sync
from geoat_edge.core.messages import Record
from geoat_edge.sinks.files.formats import Results, renderer_for, shown
from geoat_edge.sinks.files.journal import Journal
from geoat_edge.sinks.terminal import RecordPrinter


class Output:
    def __init__(self, journal: Journal | None, printer: RecordPrinter | None, keep_scores: bool) -> None:
        self._journal, self._printer, self._keep_scores = journal, printer, keep_scores
        # How many windows of each file, by `Record.file`, an interrupted run of this job has written.
        self.done: dict[str, int] = journal.counts() if journal else {}

    def resumed(self) -> Iterator[Record]:
        """Those windows' records, with their scores. Read them before writing more."""
        return self._journal.records() if self._journal else iter(())

    def write(self, record: Record) -> None:
        """`record.scores` must be filled in, since events are made from them."""
        if self._journal:
            self._journal.append(record)
        if self._printer:
            self._printer.write(shown(record, self._keep_scores))


@contextmanager
def open_output(
    path: Path | None,
    job: str,
    thresholds: dict[str, float],
    overwrite: bool = False,
    *,
    events: Path | None = None,
    scores: bool = False,
    stdout: bool = True,
    lengths_s: Mapping[str | None, float] | None = None,
) -> Iterator[Output]:
    """Records go to `path`, or else to stdout if that is wanted, and events to `events`.

    `lengths_s` has each recording's length by `Record.file`, which places labels on one timeline.
    If the block raises or the process dies, opening `path` with the same `job` fingerprint resumes.
    """
    renderers = {file: renderer_for(file, file is events) for file in (path, events) if file}
    if path and events and path.resolve() == events.resolve():
        raise UsageError("--output and --events name the same file")
    journal_path = path.with_name(path.name + ".partial") if path else None
    for file in renderers:
        # A job that died between its last two steps has left both a file and its journal.
        check_writable(file, overwrite or bool(journal_path and journal_path.exists()))
    printer = RecordPrinter() if stdout and not path else None
    if not renderers:
        yield Output(None, printer, scores)
        return
    journal, finished = Journal(journal_path, job, overwrite), False
    try:
        yield Output(journal, printer, scores)
        results = Results(journal.records, thresholds, scores, lengths_s or {})
        for file, render in renderers.items():
            write_whole(file, partial(render, results), overwrite)
        finished = True
    finally:
        journal.close(keep=not finished)


def check_writable(path: Path, overwrite: bool) -> None:
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot write {path}: it is not a plain file")
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: its folder is read-only")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists; choose another name, or give --overwrite")


def write_whole(path: Path, write: Callable[[TextIO], object], overwrite: bool) -> None:
    """`path` never holds part of the text, even after a power cut."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            write(file)
        sync(draft)
        check_writable(path, overwrite or not path.exists() or filecmp.cmp(draft, path, shallow=False))
        draft.replace(path)
        sync(path.parent)  # before the journal goes
    finally:
        draft.unlink(missing_ok=True)

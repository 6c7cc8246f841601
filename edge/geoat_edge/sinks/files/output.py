"""A job's output. Files appear whole when the job ends; until then its records wait in a journal."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from geoat_edge.core.errors import UsageError
from geoat_edge.core.files import atomic
from geoat_edge.sinks.files.formats import format_of
from geoat_edge.sinks.files.journal import Journal, journal_path
from geoat_edge.sinks.sink import Findings, Sink


class FileSink(Sink):
    """Writes to a file without a name, so that a job that is killed leaves nothing but its journal."""

    def __init__(
        self, path: Path, topic: str, overwrite: bool, lengths_s: Mapping[str | None, float]
    ) -> None:
        self._path, self._overwrite = path, overwrite
        make_format = format_of(path)
        self._file = tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=path.parent)  # noqa: SIM115
        self._format = make_format(self._file, topic, lengths_s)

    def take(self, findings: Findings) -> None:
        self._format.take(findings)

    def __exit__(self, *failure: object) -> None:
        with self._file:
            if not any(failure):
                self._format.finish()
                self._file.seek(0)
                write_whole(self._path, lambda file: shutil.copyfileobj(self._file, file), self._overwrite)


def open_files(
    stack: ExitStack,
    paths: Mapping[str, Path | None],
    job: str,
    overwrite: bool,
    lengths_s: Mapping[str | None, float],
) -> tuple[Journal | None, list[Sink]]:
    """The sinks for `paths`, which are by topic. The first is the journal, if `windows` has a path.

    `lengths_s` has each recording's length by `Record.file`, which places labels on one timeline.
    If the stack ends in an error or the process dies, the same `job` fingerprint finds the journal again.
    """
    files, output = {topic: path for topic, path in paths.items() if path}, paths.get("windows")
    if len({path.resolve() for path in files.values()}) < len(files):
        raise UsageError("two outputs name the same file")
    for path in files.values():
        format_of(path)
        # A job that died between its last two steps has left both a file and its journal.
        check_writable(path, overwrite or bool(output and journal_path(output).exists()))
    journal = stack.enter_context(Journal(journal_path(output), job, overwrite)) if output else None
    sinks: list[Sink] = [journal] if journal else []
    sinks += [
        stack.enter_context(FileSink(path, topic, overwrite, lengths_s)) for topic, path in files.items()
    ]
    return journal, sinks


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
    with atomic(path) as draft:
        with draft.open("w", encoding="utf-8", newline="") as file:
            write(file)
        check_writable(path, overwrite or not path.exists() or filecmp.cmp(draft, path, shallow=False))

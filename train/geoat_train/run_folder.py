"""Keeping a run's folder for that run alone."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from geoat_edge.core.errors import UsageError
from geoat_train import run as files
from geoat_train.documents import read_document, write_json
from geoat_train.hardware import is_main_process
from geoat_train.run import RunConfig

LOCK = ".lock"


@contextlib.contextmanager
def claimed(out: Path, config: RunConfig) -> Iterator[None]:
    """Holds `out` for this run, unless it has other content or another trainer."""
    if not is_main_process():
        yield
        return
    out.mkdir(parents=True, exist_ok=True)
    if not files.is_run(out) and _content(out):
        raise UsageError(f"{out} is not empty and is not a run; choose another --out")
    try:
        lock = FileLock(out / LOCK, timeout=0).acquire()
    except Timeout:
        raise UsageError(f"another geoat-train is working in {out}") from None
    with lock:
        if _content(out) - {files.CONFIG}:
            _refuse_another(read_document(out / files.CONFIG, RunConfig), config, out)
        else:  # new, or it ended before it had anything to keep
            write_json(out / files.CONFIG, config.model_dump())
        for draft in out.glob(".*.partial"):  # a kill leaves one, as large as a checkpoint
            draft.unlink()
        yield


def _content(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir() if not path.name.startswith(".")}


def _refuse_another(found: RunConfig, wanted: RunConfig, out: Path) -> None:
    before, now = (
        {**dict(config.recipe), **config.model_dump(exclude={"recipe"})} for config in (found, wanted)
    )
    for name in ("backbone", "fusion", *now):
        if before[name] != now[name]:
            change = "other data" if name == "data_digest" else f"{name} {before[name]}, not {now[name]}"
            raise UsageError(f"{out} holds a run with {change}; remove it, or choose another --out")

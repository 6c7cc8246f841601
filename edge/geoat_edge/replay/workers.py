"""Who tags the pieces: this process, several, or a Dask cluster. Results always come back in order."""

import contextlib
import functools
import logging
import math
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor

from geoat_edge.core.errors import ServiceError, UsageError
from geoat_edge.core.messages import WINDOW_S, Record
from geoat_edge.model.bundle import Bundle
from geoat_edge.model.loading import load_tagger, may_use_gpu
from geoat_edge.model.tagger import Tagger
from geoat_edge.replay.capacity import processes_for, usable_cores
from geoat_edge.replay.pieces import (
    PIECE_WINDOWS,
    Defect,
    Piece,
    piece_starts,
    tag_pieces,
    with_absolute_path,
)
from geoat_edge.settings import ReplaySettings
from geoat_edge.sources.recordings import RecordingSource

TASKS_AHEAD_PER_WORKER = 3
SCHEDULER_PATIENCE_S = 10
_PYTHON_BYTES = 120_000_000  # a worker without its model, which takes up to three times its files

TagPieces = Callable[[Iterable[Piece]], Iterator[Record | Defect]]

_worker = threading.local()  # Dask runs several tasks in one process, and a tagger serves one at a time


def count_processes(settings: ReplaySettings, bundle: Bundle, sources: Sequence[RecordingSource]) -> int:
    if settings.jobs is not None:
        return min(settings.jobs or usable_cores(), sum(len(piece_starts(source)) for source in sources))
    windows = sum(source.windows for source in sources)
    longest_piece = max(min(piece_starts(source).step, source.windows) for source in sources)
    model_bytes = sum((bundle.folder / name).stat().st_size for name in bundle.files)
    window_bytes = max(4 * WINDOW_S * each.recording.rate * (each.recording.channels + 4) for each in sources)
    processes = processes_for(windows, _PYTHON_BYTES + 3 * model_bytes + window_bytes, settings.threads)
    # The job takes as long as its longest piece, however many share the rest.
    processes = min(processes, math.ceil(windows / longest_piece - 0.1))
    # Each process would hold its own copy of the engine, and they would take turns on the one GPU.
    return 1 if processes > 1 and may_use_gpu(settings) else processes


@contextlib.contextmanager
def start_workers(settings: ReplaySettings, bundle: Bundle, processes: int) -> Iterator[TagPieces]:
    """Call this before any thread starts, since it forks."""
    if processes <= 1 and not settings.scheduler:
        yield lambda pieces: tag_pieces(pieces, load_tagger(settings, bundle), settings)
        return
    # The broker's URL may hold a password, which is no business of a worker's.
    shared = settings.model_copy(update={"mqtt": None, "model": settings.model_from_anywhere()})
    tag = functools.partial(_tag, settings=shared, model_id=bundle.id)
    with _cluster(settings.scheduler) if settings.scheduler else _pool(processes) as (executor, workers):
        yield lambda pieces: _in_order(executor, tag, pieces, workers * TASKS_AHEAD_PER_WORKER)


def _tag(pieces: list[Piece], settings: ReplaySettings, model_id: str) -> list[Record | Defect]:
    wanted = model_id, settings.backend, settings.threads
    if getattr(_worker, "loaded", None) != wanted:
        tagger: Tagger = load_tagger(settings)
        if tagger.id != model_id:
            raise ServiceError(f"a worker has the model {tagger.id}, not {model_id}; name one with --model")
        _worker.loaded, _worker.tagger = wanted, tagger
    return list(tag_pieces(pieces, _worker.tagger, settings))


def _tasks(pieces: Iterable[Piece], ahead: int) -> Iterator[list[Piece]]:
    """Short files travel together, but only once the job has proved long enough to keep each worker busy."""
    task: list[Piece] = []
    given = 0
    for piece in pieces:
        task.append(with_absolute_path(piece))
        if sum(len(each.spots) for each in task) >= min(1 + given // ahead, PIECE_WINDOWS):
            yield task
            task, given = [], given + 1
    if task:
        yield task


def _in_order(
    executor: Executor,
    tag: Callable[[list[Piece]], list[Record | Defect]],
    pieces: Iterable[Piece],
    ahead: int,
) -> Iterator[Record | Defect]:
    waiting: deque[Future[list[Record | Defect]]] = deque()
    try:
        for task in _tasks(pieces, ahead):
            waiting.append(executor.submit(tag, task))
            while waiting and (len(waiting) >= ahead or waiting[0].done()):
                yield from waiting.popleft().result()
        while waiting:
            yield from waiting.popleft().result()
    except BrokenExecutor:
        raise ServiceError("a worker was killed, perhaps for memory; try again with fewer --jobs") from None


@contextlib.contextmanager
def _pool(processes: int) -> Iterator[tuple[Executor, int]]:
    # Not `core.processes`: a new Python would spend time and memory on the imports that a fork shares.
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _follow_parent)
    pool.submit(int)  # the first task forks them all
    try:
        yield pool, processes
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leaves Ctrl-C to the parent, and ends with it even if it is killed."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextlib.contextmanager
def _cluster(address: str) -> Iterator[tuple[Executor, int]]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise UsageError("--scheduler needs Dask; install geoat with its `dask` extra") from None
    logging.getLogger("distributed.client").disabled = True  # it adds tracebacks to the errors below
    try:
        client = Client(address, timeout=SCHEDULER_PATIENCE_S)
        client.wait_for_workers(1, timeout=SCHEDULER_PATIENCE_S)
    except (OSError, ValueError) as error:
        raise ServiceError(f"cannot use the Dask scheduler at {address}: {error}") from None
    with client:
        try:
            yield client.get_executor(pure=False), sum(client.nthreads().values())
        except Exception as error:
            if client.status == "running" and not isinstance(error, CancelledError | KilledWorker):
                raise
            raise ServiceError(f"the Dask cluster at {address} stopped, or its workers keep dying") from None

"""Child processes, for work that takes much memory, may hang, or must be stopped at a deadline.

multiprocessing would import the caller's main module again, and leave a resource tracker running.
"""

import contextlib
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from geoat_edge.core.errors import GeoatError, ServiceError


def start_child(function: str, *arguments: str, **popen: Any) -> subprocess.Popen[bytes]:
    """Runs `module:name(*arguments)` in a new Python, which ends with this process.

    Other users can read the arguments, so secrets go through stdin.
    """
    # Not `-m`, which would let a file in the working folder stand in for a library.
    script = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import child_main; child_main()"
    return subprocess.Popen(
        [sys.executable, "-c", script, str(os.getpid()), function, *arguments],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is for the parent, which ends this process
        **popen,
    )


def child_main() -> None:
    _, parent, function, *arguments = sys.argv
    threading.Thread(target=_end_with, args=[int(parent)], daemon=True).start()
    pkgutil.resolve_name(function)(*arguments)


def run_child(function: str, *arguments: str, interrupted: Callable[[], bool] = lambda: False) -> bytes:
    """The child's stdout. Raises ServiceError with its last words, or InterruptedError once told to."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start_child(function, *arguments, **pipes) as process:
        try:
            output, complaints = _wait(process, interrupted)
        finally:
            process.kill()
    if process.returncode < 0:
        raise ServiceError(f"it died of {signal.Signals(-process.returncode).name}; memory may have run out")
    if process.returncode:
        raise ServiceError(complaints.decode(errors="replace").strip().rpartition("\n")[2])
    return output


def _wait(process: subprocess.Popen[bytes], interrupted: Callable[[], bool]) -> tuple[bytes, bytes]:
    while not interrupted():
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=0.5)
    raise InterruptedError


class Worker:
    """Starts on the first call, and again after `rest`. One thread calls; any thread may `close`."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._lock = threading.Lock()

    def call(self, function: str, *arguments: object, timeout_s: float | None = None) -> Any:
        """Runs `module:name` in the child, and raises its GeoatError or OSError, or TimeoutError."""
        process = self._start()
        assert process.stdin and process.stdout
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            process.kill()

        deadline = threading.Timer(threading.TIMEOUT_MAX if timeout_s is None else timeout_s, expire)
        deadline.daemon = True
        deadline.start()
        try:
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            result = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.rest()
            if expired.is_set():
                raise TimeoutError from None
            raise ServiceError(
                f"the process that reads maps ended with status {process.returncode}"
            ) from None
        finally:
            deadline.cancel()
        if isinstance(result, Exception):
            raise result
        return result

    def rest(self) -> None:
        """Ends the child, which gives its memory back."""
        with self._lock:
            process, self._process = self._process, None
        if process:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()
            process.wait()

    def close(self) -> None:
        self._closed = True
        self.rest()

    def _start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise ServiceError("the map is closed")
            if self._process is None:
                self._process = start_child(
                    f"{__name__}:serve", stdin=subprocess.PIPE, stdout=subprocess.PIPE
                )
            return self._process


def serve() -> None:
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                result = pkgutil.resolve_name(function)(*arguments)
            except (GeoatError, OSError) as error:
                result = error
            pickle.dump(result, sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _end_with(parent: int) -> None:
    """A parent that is killed must not leave this process waiting for a server."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)

"""Living under a service manager: notifications, the stop signals, and one daemon to a state folder."""

import contextlib
import fcntl
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.settings import StateSettings

STOP_LIMIT_S = 10

log = logging.getLogger(__name__)


def is_service() -> bool:
    return "NOTIFY_SOCKET" in os.environ


def notify(state: str) -> None:
    """sd_notify(3); does nothing outside systemd."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
            sender.sendto(
                state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address
            )


class StopSignal:
    """From its creation on, SIGTERM and SIGINT set `received`, and leave `STOP_LIMIT_S` to end."""

    def __init__(self) -> None:
        self.received = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._receive)

    def _receive(self, *_: object) -> None:
        if not self.received:
            signal.alarm(STOP_LIMIT_S)  # ends a process that is stuck, as on a stdout that nobody reads
        self.received = True


class ThreadWatch:
    """From its creation on, `failed` names a thread that an exception has ended."""

    def __init__(self) -> None:
        self.failed: str | None = None
        threading.excepthook = self._note

    def _note(self, failure: threading.ExceptHookArgs) -> None:
        self.failed = threading.current_thread().name
        log.error("%s failed", self.failed, exc_info=failure.exc_value)


@contextlib.contextmanager
def sole_daemon(settings: StateSettings) -> Iterator[None]:
    """Locks the folder itself, which works on a full or read-only disk and ends with the process."""
    with contextlib.ExitStack() as stack:
        try:
            folder = os.open(settings.state_path("."), os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ServiceError(
                f"another geoat-edge is running on {settings.state_dir}; "
                "stop it, or give this one its own --state-dir"
            ) from None
        except OSError as error:
            log.warning("cannot use the state folder %s: %s", settings.state_dir, error.strerror)
        yield

"""What the daemon heard last, for `doctor` to ask while the daemon holds the microphone. No sound passes.

It is a socket in the state folder, so it is as private as that folder, and writes nothing to the card.
"""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator

from pydantic import BaseModel, ValidationError

from geoat_edge.core.messages import Flag, Level
from geoat_edge.core.settings import StateSettings
from geoat_edge.sources.settings import MicrophoneSettings
from geoat_edge.sources.tuning import Tuning

FILE_NAME = "heard.socket"
PATIENCE_S = 2


class Heard(BaseModel):
    """Without a window, only `faults` says anything."""

    device: str
    faults: list[str] = []
    tuning: Tuning | None = None
    level: Level | None = None
    flags: list[Flag] = []
    scores: dict[str, float] = {}

    def answers(self, settings: MicrophoneSettings) -> bool:
        """Whether this tells of the input that the settings ask for."""
        if settings.device is not None and self.device != str(settings.device):
            return False
        return settings.channel in (None, self.tuning.channel) if self.tuning else bool(self.faults)


@contextlib.contextmanager
def answering(settings: StateSettings, heard: Callable[[], Heard]) -> Iterator[None]:
    def answer() -> None:
        with contextlib.suppress(OSError):
            while True:
                with server.accept()[0] as asker, contextlib.suppress(OSError):
                    asker.sendall(heard().model_dump_json().encode())

    with socket.socket(socket.AF_UNIX) as server:
        # A read-only card must not stop the node.
        with contextlib.suppress(OSError), _address(settings) as address:
            (settings.state_dir / FILE_NAME).unlink(missing_ok=True)
            server.bind(address)
            (settings.state_dir / FILE_NAME).chmod(0o600)
            server.listen()
            threading.Thread(target=answer, name="heard", daemon=True).start()
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                (settings.state_dir / FILE_NAME).unlink()
                server.shutdown(socket.SHUT_RDWR)


def ask_daemon(settings: StateSettings) -> Heard | None:
    with (
        contextlib.suppress(OSError, ValidationError),
        socket.socket(socket.AF_UNIX) as daemon,
        _address(settings) as address,
    ):
        daemon.settimeout(PATIENCE_S)
        daemon.connect(address)
        with daemon.makefile("rb") as answer:
            return Heard.model_validate_json(answer.read())
    return None


@contextlib.contextmanager
def _address(settings: StateSettings) -> Iterator[str]:
    """A socket's path may have only 107 bytes, so it is named through the open folder."""
    folder = os.open(settings.state_dir, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{FILE_NAME}"
    finally:
        os.close(folder)

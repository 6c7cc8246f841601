"""One opening of the microphone: starts the capture process and reads its blocks."""

import contextlib
import fcntl
import json
import os
import select
import subprocess
import sys

import numpy as np

from geoat_edge.audio.windows import Block
from geoat_edge.core.errors import ServiceError
from geoat_edge.sources.capture import BLOCK_HEADER

OPEN_PATIENCE_S = 15
READ_PATIENCE_S = 5
PIPE_BYTES = 1 << 20


class Stream:
    name: str
    rate: int

    def __init__(self, device: str | None) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", "geoat_edge.sources.capture", *([device] if device else [])],
            cwd="/",  # keeps the working folder off the import path
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # ALSA prints pages of warnings on a healthy system
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for the parent, which still wants the last window
        )
        assert self._process.stdout
        self._pipe = self._process.stdout
        if sys.platform == "linux":
            with contextlib.suppress(PermissionError):
                fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    def open(self) -> None:
        line = b""
        while not line.endswith(b"\n"):
            line += self._read(1, OPEN_PATIENCE_S)
        opened = json.loads(line)
        if "error" in opened:
            raise ServiceError(opened["error"])
        self.name, self.rate = opened["name"], opened["rate"]

    def read(self) -> Block:
        arrived, after_loss, size = BLOCK_HEADER.unpack(self._read(BLOCK_HEADER.size, READ_PATIENCE_S))
        return Block(np.frombuffer(self._read(size, READ_PATIENCE_S), np.float32), arrived, after_loss)

    def interrupt(self) -> None:
        """Makes `open` or `read` fail, from any thread."""
        self._process.kill()

    def close(self) -> None:
        self.interrupt()
        self._pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a hung driver can outlast SIGKILL
            self._process.wait(1)

    def _read(self, size: int, patience_s: float) -> bytes:
        data = b""
        while len(data) < size:
            if not select.select([self._pipe], [], [], patience_s)[0]:
                raise ServiceError(
                    f"the microphone sent nothing for {patience_s} s; check its cable and driver"
                )
            if not (part := os.read(self._pipe.fileno(), size - len(data))):
                raise ServiceError("the microphone was disconnected; check its cable")
            data += part
        return data

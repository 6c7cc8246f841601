"""One opening of a microphone or a camera: starts the capture process and reads its blocks."""

import contextlib
import fcntl
import json
import os
import select
import subprocess
import sys
from dataclasses import dataclass

import numpy as np

from geoat_edge.audio.channels import missing_channel
from geoat_edge.audio.windows import NETWORK, SOUND_CARD, Block, Pace
from geoat_edge.core.errors import ServiceError
from geoat_edge.core.processes import start_child
from geoat_edge.core.secret import SecretUrl
from geoat_edge.sources.capture import BLOCK_HEADER, Opened
from geoat_edge.sources.settings import MicrophoneSettings

OPEN_PATIENCE_S = 15
PIPE_BYTES = 1 << 20


@dataclass(frozen=True)
class Kind:
    """A kind of live input."""

    reader: str  # the function that opens it in the capture process
    pace: Pace
    read_patience_s: float
    noun: str
    to_check: str


MICROPHONE = Kind(
    "geoat_edge.sources.microphone:open_microphone", SOUND_CARD, 5, "microphone", "its cable and driver"
)
URL = Kind("geoat_edge.sources.network:open_url", NETWORK, 10, "audio stream", "the camera and its network")


class Stream:
    opened: Opened

    def __init__(self, settings: MicrophoneSettings) -> None:
        device = settings.device
        self.kind, device = (
            (URL, device.get_secret_value()) if isinstance(device, SecretUrl) else (MICROPHONE, device)
        )
        self._channel = settings.channel
        self._process = start_child(
            "geoat_edge.sources.capture:capture",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # ALSA prints pages of warnings, and FFmpeg's errors hold the URL
            bufsize=0,
        )
        assert self._process.stdin and self._process.stdout
        self._pipe = self._process.stdout
        request = {"reader": self.kind.reader, "device": device, "channel": settings.channel}
        with contextlib.suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(json.dumps(request).encode() + b"\n")
        if sys.platform == "linux":
            with contextlib.suppress(PermissionError):
                fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    def open(self) -> Opened:
        line = b""
        while not line.endswith(b"\n"):
            line += self._read(1, OPEN_PATIENCE_S)
        answer = json.loads(line)
        if "error" in answer:
            raise ServiceError(answer["error"])
        self.opened = Opened(**answer)
        if problem := missing_channel(self._channel, self.opened.channels):
            raise ServiceError(f"cannot listen to {self.opened.name!r}: {problem}")
        return self.opened

    def read(self) -> Block:
        patience_s = self.kind.read_patience_s
        arrived, after_loss, size = BLOCK_HEADER.unpack(self._read(BLOCK_HEADER.size, patience_s))
        frames = np.frombuffer(self._read(size, patience_s), np.float32).reshape(-1, self.opened.channels)
        if not np.abs(frames).max() < 1e10:
            raise ServiceError(f"the {self.kind.noun} sends samples that are infinite or not numbers")
        return Block(frames, arrived, after_loss)

    def interrupt(self) -> None:
        """Makes `open` or `read` fail, from any thread."""
        self._process.kill()

    def close(self) -> None:
        self.interrupt()
        self._pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a hung driver can outlast SIGKILL
            self._process.wait(1)

    def _read(self, size: int, patience_s: float) -> bytes:
        data, kind = b"", self.kind
        while len(data) < size:
            if not select.select([self._pipe], [], [], patience_s)[0]:
                raise ServiceError(f"the {kind.noun} sent nothing for {patience_s} s; check {kind.to_check}")
            if not (part := os.read(self._pipe.fileno(), size - len(data))):
                raise ServiceError(f"the {kind.noun} was disconnected; check {kind.to_check}")
            data += part
        return data


def record(settings: MicrophoneSettings, seconds: float) -> tuple[np.ndarray, Opened]:
    """The frames of a short recording, kept in memory."""
    with contextlib.closing(Stream(settings)) as stream:
        size = round(seconds * stream.open().rate)
        blocks: list[np.ndarray] = []
        while sum(map(len, blocks)) < size:
            blocks.append(stream.read().samples)
    return np.concatenate(blocks)[:size], stream.opened

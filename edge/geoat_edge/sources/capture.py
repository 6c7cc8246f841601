"""The process that reads a microphone or a camera, and writes its frames to a pipe.

PortAudio lists devices only when it starts, and cannot be closed while a driver hangs. A process of its own
sees a replugged device and can always be killed. It imports little, to stay small.

Input: one JSON line with `reader`, `device` and `channel`, since a URL may hold a password.
Output: one JSON line with the fields of `Opened`, or `error`; then blocks: a header and float32 frames.
"""

import json
import pkgutil
import struct
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from geoat_edge.core.errors import ServiceError

BLOCK_HEADER = struct.Struct("=d?I")  # monotonic arrival time, samples were lost before it, bytes
BLOCKS_PER_S = 4

Blocks = Iterator[tuple[bytes, bool]]  # interleaved frames, and whether some were lost before them


class Opened(NamedTuple):
    name: str  # without secrets
    key: str  # what its calibration is stored under
    rate: int
    channels: int
    mixes: bool = False  # asked for one channel, it would give the mean of its two


def capture() -> None:
    request, pipe = json.loads(sys.stdin.readline()), sys.stdout.buffer
    try:
        opened, blocks = pkgutil.resolve_name(request["reader"])(request["device"], request["channel"])
    except ServiceError as error:
        pipe.write(json.dumps({"error": str(error)}).encode() + b"\n")
        return
    pipe.write(json.dumps(opened._asdict()).encode() + b"\n")
    pipe.flush()
    for frames, after_loss in blocks:
        pipe.write(BLOCK_HEADER.pack(time.monotonic(), after_loss, len(frames)) + frames)
        pipe.flush()

"""The process that reads the microphone and writes its samples to a pipe.

PortAudio lists devices only when it starts, and cannot be closed while a driver hangs. A process of its own
sees a replugged device and can always be killed. It imports little, to stay small.

Output: one JSON line with `name` and `rate`, or with `error`; then blocks, each a header and float32 samples.
"""

import json
import struct
import sys
import time
from typing import Any, BinaryIO

from geoat_edge.core.errors import ServiceError
from geoat_edge.sources.devices import choose_device, input_devices, portaudio

BLOCK_HEADER = struct.Struct("=d?I")  # monotonic arrival time, samples were lost before it, bytes
BLOCKS_PER_S = 4
DRIVER_BUFFER_S = 1.0


def capture(name: str | None, pipe: BinaryIO) -> None:
    try:
        stream, opened = _open(name)
    except ServiceError as error:
        pipe.write(json.dumps({"error": str(error)}).encode() + b"\n")
        return
    pipe.write(json.dumps(opened).encode() + b"\n")
    while True:
        samples, overflowed = stream.read(opened["rate"] // BLOCKS_PER_S)
        pipe.write(BLOCK_HEADER.pack(time.monotonic(), overflowed, len(samples)) + bytes(samples))
        pipe.flush()


def _open(name: str | None) -> tuple[Any, dict[str, Any]]:
    sounddevice = portaudio()
    device = choose_device(input_devices(), name)
    try:
        stream = sounddevice.RawInputStream(
            device=device.index, samplerate=device.rate, channels=1, dtype="float32", latency=DRIVER_BUFFER_S
        )
        stream.start()
    except sounddevice.PortAudioError as error:
        raise ServiceError(f"cannot open the microphone {device.name!r}: {error}") from None
    return stream, {"name": device.name, "rate": device.rate}


if __name__ == "__main__":
    capture(sys.argv[1] if len(sys.argv) > 1 else None, sys.stdout.buffer)

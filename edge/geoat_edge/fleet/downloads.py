"""Fetches files from the hub by their hash, one piece at a time, into files that outlive a restart."""

import errno
import shutil
import time
from collections.abc import Collection, Generator
from pathlib import Path

from geoat_edge.core.backoff import Backoff
from geoat_edge.core.errors import InputError
from geoat_edge.core.files import sync
from geoat_edge.fleet.orders import LARGEST_PIECE, SPARE_BYTES, File, Piece, Request
from geoat_edge.model.bundle import file_sha256
from geoat_edge.mqtt.client import Client
from geoat_edge.mqtt.connection import Outgoing

SMALLEST_PIECE, FIRST_PIECE = 3_000, 12_000
# A piece should take about this long at most, since a record's acknowledgement may come behind it.
PIECE_S = 2.0
PATIENCE_S = 8, 300  # with a request: the first and the longest
MOST_TRIES = 2


class Downloads:
    def __init__(self, folder: Path, client: Client, topic: str) -> None:
        self._folder, self._client, self._topic = folder, client, topic
        self._asked: Request | None = None
        self._answer: Piece | None = None
        self._size, self._proven, self._ceiling = FIRST_PIECE, 0, LARGEST_PIECE

    def take(self, piece: Piece) -> None:
        if (asked := self._asked) and (piece.sha256, piece.offset) == (asked.sha256, asked.offset):
            self._answer = piece

    def fetch(self, file: File) -> Generator[None, None, Path]:
        """Yields whenever it waits, and returns the file once its hash is right."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path, self._ceiling = self._folder / file.sha256, LARGEST_PIECE
        others = sum(other.stat().st_size for other in self._folder.iterdir() if other != path)
        for _ in range(MOST_TRIES):
            path.touch()
            while (held := path.stat().st_size) < file.size:
                # An install copies this file, and those fetched before it.
                needed = 2 * file.size - held + others + SPARE_BYTES
                if shutil.disk_usage(self._folder).free < needed:
                    raise OSError(errno.ENOSPC, f"there is no room; it needs {needed / 1e6:.0f} MB free")
                piece = yield from self._ask(file, held)
                # Not synced, to spare the card. What a power cut spoils, the hash finds.
                with path.open("ab") as partial:
                    partial.write(piece.data[: file.size - held])
            if file_sha256(path) == file.sha256:
                sync(path)
                return path
            path.unlink()
        raise InputError("the hub's copy of a file does not match its hash; roll back, and out again")

    def keep_only(self, hashes: Collection[str]) -> None:
        for path in self._folder.glob("*"):
            if path.name not in hashes:
                path.unlink()

    def _ask(self, file: File, offset: int) -> Generator[None, None, Piece]:
        patience, self._answer = Backoff(*PATIENCE_S, jitter=0.2), None
        while True:
            while not self._client.connected:
                yield
            size = min(self._size, file.size - offset)
            self._asked = Request(sha256=file.sha256, offset=offset, size=size)
            self._client.post(Outgoing(self._topic, self._asked.model_dump_json().encode()))
            began, limit_s = time.monotonic(), patience.next_s()
            while not self._answer and self._client.connected and time.monotonic() - began < limit_s:
                yield
            took_s, smaller = time.monotonic() - began, max(SMALLEST_PIECE, self._size // 2)
            if piece := self._answer:
                self._proven = max(self._proven, len(piece.data))
                larger = min(self._ceiling, 2 * self._size) if took_s < PIECE_S / 2 else self._size
                self._size = smaller if took_s > PIECE_S else larger
                return piece
            if self._client.connected and size > self._proven > 0:  # the broker may take none so large
                self._ceiling = self._proven
            self._size = smaller

"""Reading a file as it would be with another header. The file itself is never changed."""

import io
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Repair:
    header: bytes  # stands in for the bytes before `samples_at`
    samples_at: int
    end: int | None = None


class RepairedFile(io.FileIO):
    def __init__(self, path: Path, repair: Repair) -> None:
        super().__init__(path)
        self._header, self._shift, self._at = repair.header, repair.samples_at - len(repair.header), 0
        self._length = (repair.end or super().seek(0, io.SEEK_END)) - self._shift

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._length)[whence], 0)
        return self._at

    def tell(self) -> int:
        return self._at

    def read(self, size: int | None = -1) -> bytes:
        buffer = bytearray(max(self._length - self._at, 0) if size is None or size < 0 else size)
        return bytes(buffer[: self.readinto(buffer)])

    def readinto(self, buffer) -> int:  # type: ignore[no-untyped-def]
        view = memoryview(buffer)[: max(self._length - self._at, 0)]
        header = self._header[self._at : self._at + len(view)]
        view[: len(header)] = header
        super().seek(max(self._at, len(self._header)) + self._shift)
        count = len(header) + (super().readinto(view[len(header) :]) or 0)
        self._at += count
        return count

"""Finds the recordings of a replay, and when and where each was made."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from geoat_edge.audio.metadata import in_zone, read_origin
from geoat_edge.audio.sound_files import Recording, describe
from geoat_edge.audio.windows import SHORTEST_TAIL_S
from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.messages import WINDOW_S, Clock, Position
from geoat_edge.core.text import printable
from geoat_edge.settings import ReplaySettings

# What a folder is searched for. A file that is named itself is tried whatever its extension.
EXTENSIONS = frozenset(
    [
        ".wav",
        ".wave",
        ".bwf",
        ".rf64",
        ".w64",
        ".flac",
        ".ogg",
        ".oga",
        ".opus",
        ".mp3",
        ".aif",
        ".aiff",
        ".aifc",
        ".caf",
        ".au",
        ".snd",
        ".sph",
        ".voc",
    ]
)
# Sound that libsndfile cannot read is tried all the same, so that it is not left out unnoticed.
_UNREADABLE = frozenset([".m4a", ".aac", ".amr", ".wma", ".wac", ".w4v"])
# Early AudioMoths name a file by its time, in hexadecimal.
_HEX_NAME = re.compile(r"[0-9A-F]{8}\.WAV")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    recording: Recording
    name: str  # the path as the user gave it
    start: datetime | None
    clock: Clock
    position: Position | None

    @property
    def windows(self) -> int:
        whole, tail = divmod(self.recording.frames, WINDOW_S * self.recording.rate)
        return max(1, whole + (tail >= SHORTEST_TAIL_S * self.recording.rate))

    def time_at(self, offset_s: float) -> datetime | None:
        return self.start and self.start + timedelta(seconds=offset_s)


def find_files(paths: Sequence[Path], fail: Callable[[str], None]) -> list[Path]:
    """Each file once: in the order given, and by name within a folder."""
    files: dict[str, Path] = {}
    for path in paths:
        found = sorted(_sound_files(path, fail), key=_name_order) if path.is_dir() else [path]
        if not found:
            fail(f"{path}: this folder holds no sound files")
        for file in found:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def read_sources(
    files: Sequence[Path], settings: ReplaySettings, fail: Callable[[str], None]
) -> Iterator[Source]:
    zone = ZoneInfo(settings.timezone) if settings.timezone else None
    try:
        given = settings.start and in_zone(settings.start, zone)
    except ValueError as error:
        raise UsageError(f"--start: {error}") from None
    noted: set[str] = set()
    for path in files:
        try:
            recording = describe(path)
        except InputError as error:
            # Without this file's length, the start of the next is unknown.
            fail(
                f"{error}; --start cannot time the files after it"
                if given and path != files[-1]
                else str(error)
            )
            given = None
            continue
        origin = read_origin(path, zone)
        for note in () if given else sorted(set(origin.notes) - noted):
            log.warning("%s: %s", printable(str(path)), note)
            noted.add(note)
        if settings.track and not (given or origin.start):
            fail(f"{path}: --track needs to know when this was recorded; give --start or --timezone")
            continue
        clock: Clock = "given" if given else "file" if origin.start else "unsynced"
        name = os.fsencode(path).decode(errors="backslashreplace")
        yield Source(recording, name, given or origin.start, clock, origin.position)
        given = given and given + timedelta(seconds=recording.duration_s)


def _name_order(path: Path) -> tuple[list[str], Path]:
    """Numbers count by their value, so that `--start` puts rec2 before rec10."""
    parts = [
        part if _HEX_NAME.fullmatch(part) else re.sub("[0-9]+", lambda number: number[0].zfill(20), part)
        for part in path.parts
    ]
    return parts, path


def _sound_files(folder: Path, fail: Callable[[str], None]) -> Iterator[Path]:
    """Leaves out hidden names, such as the `._` files and `.Trashes` that a Mac leaves on a card."""
    seen = {os.path.realpath(folder)}
    walk = os.walk(
        folder, onerror=lambda error: fail(f"{error.filename}: {error.strerror}"), followlinks=True
    )
    for parent, folders, names in walk:
        real = {os.path.realpath(Path(parent, name)): name for name in sorted(folders) if name[0] != "."}
        folders[:] = [name for target, name in real.items() if target not in seen]
        seen |= real.keys()
        visible = (Path(parent, name) for name in names if name[0] != ".")
        yield from (path for path in visible if path.suffix.lower() in EXTENSIONS | _UNREADABLE)

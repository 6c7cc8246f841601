"""Which files a replay is about."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from geoat_edge.core.text import printable

# What a folder is searched for. A file that is named itself is tried whatever its extension.
_SOUND = re.compile(
    r"\.(wave?|bwf|rf64|w64|flac|og[gav]|opus|mp[23]|aif[fc]?|caf|au|snd|sph|voc|wv|ape|m4[abv]|aac|amr|wm[av]"
    r"|mp4|mov|3g(p|pp|2|a)|web[ma]|mk[av]|avi|m2?ts"
    r"|wac|w4v)",  # these two cannot be read, and are tried so as to be named
    re.IGNORECASE,
)
# What lies beside recordings. Cameras keep a small copy of each video as .lrv or .lrf.
_OTHER = re.compile(
    r"\.(txt|[ct]sv|log|(geo|nd)?jsonl?|xml|gpx|nmea|gz|md|pdf|html|toml|ini|cfg|db|osm|pbf|raven|bak|partial.*"
    r"|jpe?g|png|hei[cf]|avif|cr3|thm|lr[vf]|py)",
    re.IGNORECASE,
)
# How a recording begins, for those that a recorder did not live to give their name.
_SIGNATURE = re.compile(
    rb"(RIF[FX]|RF64|BW64)....WAVE|fLaC|OggS|ID3|FORM....AIF|caff|#!AMR|....ftyp|\x1aE\xdf\xa3|\xff[\xf0-\xfb]",
    re.DOTALL,
)
# Early AudioMoths name a file by its time, in hexadecimal.
_HEX_NAME = re.compile(r"[0-9A-F]{8}\.WAV")
_MOST_NAMED = 5

log = logging.getLogger(__name__)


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


def _name_order(path: Path) -> tuple[list[str], Path]:
    """Numbers count by their value, so that `--start` puts rec2 before rec10."""
    parts = [
        part if _HEX_NAME.fullmatch(part) else re.sub("[0-9]+", lambda number: number[0].zfill(20), part)
        for part in path.parts
    ]
    return parts, path


def _sound_files(folder: Path, fail: Callable[[str], None]) -> Iterator[Path]:
    unknown = []
    for path in _visible_files(folder, fail):
        if _OTHER.fullmatch(path.suffix):
            continue
        if _SOUND.fullmatch(path.suffix) or _begins_as_sound(path):
            yield path
        else:
            unknown.append(printable(str(path)))
    if unknown:
        others = f" and {len(unknown) - _MOST_NAMED} more" if len(unknown) > _MOST_NAMED else ""
        log.warning("passed over as not sound: %s%s", ", ".join(sorted(unknown)[:_MOST_NAMED]), others)


def _begins_as_sound(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return bool(_SIGNATURE.match(file.read(12)))
    except OSError:
        return False


def _visible_files(folder: Path, fail: Callable[[str], None]) -> Iterator[Path]:
    """Leaves out hidden names, such as the `._` files and `.Trashes` that a Mac leaves on a card."""
    seen = {os.path.realpath(folder)}
    walk = os.walk(
        folder, onerror=lambda error: fail(f"{error.filename}: {error.strerror}"), followlinks=True
    )
    for parent, folders, names in walk:
        real = {os.path.realpath(Path(parent, name)): name for name in sorted(folders) if name[0] != "."}
        folders[:] = [name for target, name in real.items() if target not in seen]
        seen |= real.keys()
        yield from (Path(parent, name) for name in names if name[0] != ".")

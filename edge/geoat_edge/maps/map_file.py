"""Opens the file that --map names: a pack as it is, and an extract through a pack that is built once."""

import contextlib
import hashlib
import logging
import shutil
import tempfile
import threading
from pathlib import Path

from geoat_edge.core.errors import GeoatError, InputError
from geoat_edge.core.processes import Worker
from geoat_edge.core.settings import StateSettings
from geoat_edge.maps.pack import SUFFIX, VERSION, Pack, is_pack

log = logging.getLogger(__name__)

KEPT_PACKS = 4
START_WAIT_S = 20.0  # well within the time that systemd gives a service to start
_FOLDER = "maps"
_RULES = 2  # goes up when the same extract would give another pack


class MapFile:
    """The daemon's map, which follows the file when that is replaced."""

    def __init__(self, path: Path, settings: StateSettings, wait_s: float | None = None) -> None:
        """It starts without `pack` if the conversion takes long, or with `fault` if that fails."""
        self._path = path
        self._settings = settings
        self._stamp = _stamp(path)
        self._may_convert_again = True
        self.pack: Pack | None = None
        self.fault: str | None = None
        self._opening = self._open_in_background()
        self._opening.join(wait_s or START_WAIT_S)

    def follow(self) -> None:
        """Returns at once. The old map stays in use until the new one is ready, or if that is broken."""
        if not self._opening.is_alive() and _stamp(self._path) != self._stamp:
            self._stamp = _stamp(self._path)
            self._opening = self._open_in_background()

    def repair(self, pack: Pack) -> None:
        """Opens a pack that failed anew, since its disk may be back. A converted one is rebuilt, once."""
        with contextlib.suppress(InputError):
            self.pack = Pack(pack.path)
        if self._may_convert_again and discard_conversion(pack, self._path):
            self._may_convert_again, self._stamp = False, ()

    def _open_in_background(self) -> threading.Thread:
        opening = threading.Thread(target=self._open, name="map", daemon=True)
        opening.start()
        return opening

    def _open(self) -> None:
        is_first = self.pack is None
        try:
            # The old pack closes when the look-up that may be reading it lets go.
            self.pack, self.fault = open_map(self._path, self._settings), None
            if not is_first:
                log.info("opened the map %s anew", self._path)
        except (GeoatError, OSError) as error:
            self.fault = str(error) if is_first else f"{error}; the map opened earlier stays in use"


def discard_conversion(pack: Pack, source: Path) -> bool:
    """Deletes a damaged pack if it can be made again, from an extract."""
    if is_converted := pack.path != source:
        with contextlib.suppress(OSError):
            pack.path.unlink()
    return is_converted


def open_map(path: Path, settings: StateSettings) -> Pack:
    if is_pack(path):
        return Pack(path)
    try:
        return _converted(path, settings.state_path(_FOLDER))
    except OSError as error:
        log.warning("cannot keep the converted map in %s: %s", settings.state_dir, error)
    with tempfile.TemporaryDirectory(prefix="geoat-") as folder:
        return _converted(path, Path(folder))  # an open pack outlives its file


def map_pairs(path: Path, settings: StateSettings | None = None) -> list[str]:
    """Every distinct `key=value` in a pack or an extract, sorted."""
    with contextlib.closing(open_map(path, settings or StateSettings())) as pack:
        return pack.pairs()


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _converted(extract: Path, folder: Path) -> Pack:
    identity = repr((extract.resolve(), _stamp(extract), VERSION, _RULES))
    target = folder / (hashlib.sha256(identity.encode()).hexdigest()[:16] + SUFFIX)
    with contextlib.suppress(InputError):
        return Pack(target)

    from filelock import FileLock

    folder.mkdir(mode=0o700, exist_ok=True)
    with FileLock(folder / "lock"):
        with contextlib.suppress(InputError):
            return Pack(target)  # another process built it meanwhile
        _tidy(folder)
        log.info("converting the map %s; this is done once", extract)
        with contextlib.closing(Worker()) as worker:
            worker.call("geoat_edge.maps.build:build_pack", extract, target)
        return Pack(target)


def _tidy(folder: Path) -> None:
    for interrupted in folder.glob(".building-*"):
        shutil.rmtree(interrupted)
    for interrupted in folder.glob(".*.partial"):
        interrupted.unlink()
    newest_first = sorted(folder.glob("*" + SUFFIX), key=lambda pack: -pack.stat().st_mtime)
    for old in newest_first[KEPT_PACKS - 1 :]:
        old.unlink()

"""The built-in models' bundles on this machine: built on first use, and kept."""

import hashlib
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from geoat_edge.core.errors import InputError, ServiceError
from geoat_edge.core.files import sync
from geoat_edge.core.processes import run_child
from geoat_edge.model.bundle import Bundle, Precision, open_bundle
from geoat_edge.model.starter.weights import FOLDER, REPOSITORY, Weights, fetch_weights, read_weights
from geoat_edge.model.tensorrt.libraries import has_tensorrt

# Raise this when a change to the code changes the scores or the encoder file. Nodes then download again.
RECIPE = 3
_DATA = {
    "starter": ("adapters.npz", "head.npz", "head.json", "prior.toml"),
    "light": ("light/encoder.npz", "light/head.npz", "light/head.json", "prior.toml"),
}
_BUILDER = "geoat_edge.model.starter.build:build_shipped"

log = logging.getLogger(__name__)


def starter_bundle() -> Bundle:
    folder = _folder("starter")
    return _usable(folder) or _first_use("starter", folder)


def light_bundle() -> Bundle:
    folder = _folder("light")
    return _usable(folder) or _first_use("light", folder)


def encoder_weights() -> Weights:
    """For a workstation, which keeps the download."""
    with _download_place() as download:
        try:
            return read_weights(fetch_weights(download))
        except ServiceError as error:
            raise ServiceError(f"cannot download the encoder of {REPOSITORY}: {error}") from None


def _cache() -> Path:
    return platformdirs.user_cache_path("geoat")


def _precisions() -> list[Precision]:
    return ["int8", "fp16"] if has_tensorrt() else ["int8"]


def _folder(name: str) -> Path:
    edition = hashlib.sha256(b"%d" % RECIPE)
    for file in _DATA[name]:
        edition.update((FOLDER / file).read_bytes())
    return _cache() / "-".join([name, edition.hexdigest()[:8], *_precisions()])


def _usable(folder: Path) -> Bundle | None:
    try:
        return open_bundle(folder)
    except InputError:
        return None


def _first_use(name: str, folder: Path) -> Bundle:
    with _download_place() as download:
        if built_meanwhile := _usable(folder):
            return built_meanwhile
        if folder.exists():
            log.warning("the %s model in %s is damaged, and must be built again", name, folder)
        if name == "light":  # all of its weights ship with geoat
            _build(name, "", folder)
            return open_bundle(folder)
        try:
            weights = fetch_weights(download)
        except ServiceError as error:
            return _earlier_starter(error)
        _build(name, str(weights.absolute()), folder)
        download.unlink(missing_ok=True)
    return open_bundle(folder)


@contextmanager
def _download_place() -> Iterator[Path]:
    """One process at a time has it."""
    from filelock import FileLock

    _cache().mkdir(parents=True, exist_ok=True)
    with FileLock(_cache() / "starter.lock"):
        yield _cache() / "encoder.download"


def _earlier_starter(error: ServiceError) -> Bundle:
    """A node that is upgraded without a network goes on with the starter that it has."""
    for folder in sorted(_cache().glob("starter-*"), key=lambda folder: -folder.stat().st_mtime):
        if bundle := _usable(folder):
            log.warning("keeping %s, since a newer starter cannot be downloaded: %s", bundle.id, error)
            return bundle
    raise ServiceError(
        f"cannot download the starter model ({error}); try again, or run `geoat-export starter --out DIR` "
        "on a machine that reaches huggingface.co, copy DIR here and run `geoat-edge model install DIR`; "
        "`--model light` needs no download"
    )


def _build(name: str, weights: str, folder: Path) -> None:
    """In a process of its own, which gives its memory back."""
    log.info("building the %s model in %s", name, folder)
    partial = folder.with_name("bundle.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        run_child(_BUILDER, name, weights, str(partial.absolute()), *_precisions())
    except ServiceError as error:
        shutil.rmtree(partial, ignore_errors=True)
        raise ServiceError(f"cannot build the {name} model: {error}") from None
    for path in partial.iterdir():
        sync(path)
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)
    sync(folder.parent)

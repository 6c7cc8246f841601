"""The starter's bundle on this machine: built on first use, and kept."""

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
from geoat_edge.model.starter.weights import REPOSITORY, Weights, fetch_weights, read_weights
from geoat_edge.model.tensorrt.libraries import has_tensorrt

# Raise this when a change to the code changes the bundle.
RECIPE = 3
_DATA = ("adapters.npz", "head.npz", "head.json", "prior.toml")
_BUILDER = "geoat_edge.model.starter.build:build_shipped"

log = logging.getLogger(__name__)


def starter_bundle() -> Bundle:
    precisions: list[Precision] = ["int8", "fp16"] if has_tensorrt() else ["int8"]
    folder = _cache() / "-".join(["starter", _edition(), *precisions])
    return _usable(folder) or _first_use(folder, precisions)


def encoder_weights() -> Weights:
    """For a workstation, which keeps the download."""
    with _download_place() as download:
        try:
            return read_weights(fetch_weights(download))
        except ServiceError as error:
            raise ServiceError(f"cannot download the encoder of {REPOSITORY}: {error}") from None


def _cache() -> Path:
    return platformdirs.user_cache_path("geoat")


def _edition() -> str:
    content = b"".join(Path(__file__).with_name(name).read_bytes() for name in _DATA)
    return hashlib.sha256(b"%d" % RECIPE + content).hexdigest()[:8]


def _usable(folder: Path) -> Bundle | None:
    try:
        return open_bundle(folder)
    except InputError:
        return None


def _first_use(folder: Path, precisions: list[Precision]) -> Bundle:
    with _download_place() as download:
        if built_meanwhile := _usable(folder):
            return built_meanwhile
        if folder.exists():
            log.warning("the starter model in %s is damaged, and must be built again", folder)
        try:
            weights = fetch_weights(download)
        except ServiceError as error:
            return _earlier_starter(error)
        _build(weights, folder, precisions)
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
        "on a machine that reaches huggingface.co, copy DIR here and run `geoat-edge model install DIR`"
    )


def _build(weights: Path, folder: Path, precisions: list[Precision]) -> None:
    """In a process of its own, which gives its memory back."""
    log.info("building the starter model in %s", folder)
    partial = folder.with_name("bundle.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        run_child(_BUILDER, str(weights.absolute()), str(partial.absolute()), *precisions)
    except ServiceError as error:
        shutil.rmtree(partial, ignore_errors=True)
        raise ServiceError(f"cannot build the starter model: {error}") from None
    for path in partial.iterdir():
        sync(path)
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)
    sync(folder.parent)

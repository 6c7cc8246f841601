"""The files of models and maps, kept by their hash for nodes to fetch."""

import contextlib
import shutil
import tempfile
import time
from pathlib import Path

from pydantic import ValidationError

from geoat_edge.core.errors import InputError, ServiceError, UsageError, first_problem
from geoat_edge.core.files import atomic
from geoat_edge.core.processes import run_child
from geoat_edge.core.settings import StateSettings
from geoat_edge.fleet.orders import LARGEST_TRANSFER, SPARE_BYTES, File, OrderedMap, OrderedModel, Wanted
from geoat_edge.model.bundle import MANIFEST, file_sha256, open_bundle
from geoat_edge.model.catalogue import ModelChoice, open_model
from geoat_hub.fleet.wishes import standing
from geoat_hub.hub import Hub

UNUSED_KEPT_S = 86400


def folder_of(hub: Hub, name: str) -> Path:
    (folder := hub.folder / "fleet" / name).mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def check_space(hub: Hub, size: int) -> None:
    if (free := shutil.disk_usage(hub.folder).free) < size + SPARE_BYTES:
        raise UsageError(
            f"the hub's disk has {free / 1e6:.0f} MB free, and keeps {SPARE_BYTES / 1e6:g} MB for records"
        )


def keep_model(hub: Hub, choice: ModelChoice) -> OrderedModel:
    bundle = open_model(choice)
    try:  # apart, since a broken graph can end the process that loads it
        run_child(f"{__name__}:try_model", str(bundle.folder.absolute()))
    except ServiceError as error:
        raise InputError(f"the model does not pass its test: {error}") from None
    files = {name: _keep(hub, bundle.folder / name) for name in (MANIFEST, *bundle.files)}
    try:
        return OrderedModel(name=bundle.id, labels=bundle.manifest.labels, files=files)
    except ValidationError as error:
        raise InputError(f"the model cannot be rolled out: {first_problem(error)}") from None


def try_model(folder: str) -> None:
    from geoat_edge.model.cpu import load_cpu_backend
    from geoat_edge.model.tagger import Tagger

    bundle = open_bundle(Path(folder))
    Tagger(bundle, load_cpu_backend(bundle)).warm_up()


def keep_map(hub: Hub, path: Path) -> OrderedMap:
    """An extract is made into a pack here, once, and not on each node."""
    from geoat_edge.maps.map_file import open_map

    with (
        tempfile.TemporaryDirectory(dir=folder_of(hub, "uploads")) as scratch,
        contextlib.closing(open_map(path, StateSettings(state_dir=Path(scratch)))) as pack,
    ):
        pack.check()
        file = _keep(hub, pack.path)
    return OrderedMap(name=f"{path.name.partition('.')[0][:64]}-{file.sha256[:8]}", **dict(file))


def _keep(hub: Hub, path: Path) -> File:
    if (size := path.stat().st_size) > LARGEST_TRANSFER:
        raise InputError(f"{path.name} has over {LARGEST_TRANSFER / 1e9:g} GB, which is the limit")
    check_space(hub, size)
    file = File(sha256=file_sha256(path), size=size)
    with atomic(folder_of(hub, "files") / file.sha256) as draft:
        shutil.copyfile(path, draft)
    return file


def remove_unused(hub: Hub) -> None:
    """Not at once: a command may have stored the files of an order that it has yet to write."""
    if not (hub.folder / "fleet").exists():
        return
    wants = [Wanted.model_validate({e.kind: e.content}) for e in standing(hub) if e.kind != "settings"]
    used = {file.sha256 for wanted in wants for file in wanted.files()}
    for path in [*folder_of(hub, "files").iterdir(), *folder_of(hub, "uploads").iterdir()]:
        if path.name not in used and path.stat().st_mtime < time.time() - UNUSED_KEPT_S:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

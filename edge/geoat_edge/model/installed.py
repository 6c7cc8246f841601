"""The models installed in a node's state folder. One small file names the present one."""

import secrets
import shutil
from pathlib import Path
from typing import Annotated, Literal

from filelock import FileLock
from pydantic import BaseModel, Field, StringConstraints, ValidationError

from geoat_edge.core.errors import InputError, first_problem
from geoat_edge.core.files import sync, write_atomically
from geoat_edge.core.settings import StateSettings
from geoat_edge.model.bundle import FILE_NAME, MANIFEST, Bundle, open_bundle
from geoat_edge.model.cpu import load_cpu_backend
from geoat_edge.model.tagger import Tagger

KEPT = 3  # the present model and two to roll back to
STARTER = None
_PREFIX = "model-"


class _Index(BaseModel):
    format: Literal[1] = 1
    history: list[Annotated[str, StringConstraints(pattern=FILE_NAME)] | None] = Field(min_length=1)


class InstalledModels:
    def __init__(self, settings: StateSettings) -> None:
        self._settings = settings
        self._folder = settings.state_dir / "models"
        self._index = self._folder / "installed.json"

    def history(self) -> list[Path | None]:
        """Bundle folders, the present one last. None stands for the starter."""
        try:
            names = _Index.model_validate_json(self._index.read_bytes()).history
        except FileNotFoundError:
            return [STARTER]
        except ValidationError as error:
            raise InputError(
                f"{self._index} is damaged or from a newer geoat ({first_problem(error)}); "
                "upgrade geoat, or delete it and install the model again"
            ) from None
        return [self._folder / name if name else STARTER for name in names]

    def install(self, source: Path) -> Bundle:
        """Tests the copy, not the source, so that what is switched to is what passed."""
        original = open_bundle(source)
        with self._lock():
            history = self.history()
            copy = self._folder / f"{_PREFIX}{original.id}-{secrets.token_hex(2)}"
            try:
                _copy(original, copy)
                bundle = open_bundle(copy)
                Tagger(bundle, load_cpu_backend(bundle)).warm_up()
                # The same model again repairs the installed copy, and is not a step to roll back.
                if history[-1] and bundle_id(history[-1]) == bundle.id:
                    history.pop()
                self._switch([*history, copy][-KEPT:])
            finally:
                self._remove_unused()
        return bundle

    def rollback(self) -> Bundle | None:
        """The model that is now the present one, or None for the starter."""
        with self._lock():
            history = self.history()[:-1]
            if not history:
                raise InputError(f"there is no earlier model in {self._settings.state_dir} to go back to")
            bundle = open_bundle(history[-1]) if history[-1] else None
            self._switch(history)
        return bundle

    def _lock(self) -> FileLock:
        self._settings.state_path(self._folder.name).mkdir(exist_ok=True)
        return FileLock(self._folder / "lock")

    def _switch(self, history: list[Path | None]) -> None:
        index = _Index(history=[folder.name if folder else None for folder in history])
        write_atomically(self._index, index.model_dump_json().encode())

    def _remove_unused(self) -> None:
        for folder in set(self._folder.glob(f"{_PREFIX}*")) - set(self.history()):
            shutil.rmtree(folder)


def bundle_id(installed: Path) -> str:
    return installed.name.removeprefix(_PREFIX).rpartition("-")[0]


def _copy(bundle: Bundle, folder: Path) -> None:
    folder.mkdir()
    for name in [*bundle.manifest.files, MANIFEST]:
        sync(shutil.copyfile(bundle.folder / name, folder / name))
    sync(folder)
    sync(folder.parent)

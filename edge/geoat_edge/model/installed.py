"""The models installed in a node's state folder. One small file names the present one."""

import secrets
import shutil
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from geoat_edge.core.errors import InputError, first_problem
from geoat_edge.core.files import write_atomically
from geoat_edge.core.settings import StateSettings
from geoat_edge.model.bundle import FILE_NAME, Bundle, open_bundle
from geoat_edge.model.catalogue import BUILT_IN, DEFAULT, ModelChoice, built_bundles, open_model
from geoat_edge.model.copies import copy_bundle, find_file
from geoat_edge.model.cpu import load_cpu_backend
from geoat_edge.model.tagger import Tagger

KEPT = 3  # the present model and two to roll back to
_PREFIX = "model-"


class _Index(BaseModel):
    format: Literal[1] = 1
    # Folders and built-in models. Release 0.1.0 wrote the starter as null.
    history: list[Annotated[str, StringConstraints(pattern=FILE_NAME)] | None] = Field(min_length=1)


class InstalledModels:
    def __init__(self, settings: StateSettings) -> None:
        self._settings = settings
        self._folder = settings.state_dir / "models"
        self._index = self._folder / "installed.json"

    def history(self) -> list[ModelChoice]:
        """The present model last."""
        try:
            names = _Index.model_validate_json(self._index.read_bytes()).history
        except FileNotFoundError:
            return [DEFAULT]
        except ValidationError as error:
            raise InputError(
                f"{self._index} is damaged or from a newer geoat ({first_problem(error)}); "
                "upgrade geoat, or delete it and install the model again"
            ) from None
        return [self._folder / name if name and name not in BUILT_IN else name or DEFAULT for name in names]

    def install(self, source: ModelChoice) -> Bundle:
        """Tests the copy, not the source, so that what is switched to is what passed."""
        bundle = open_model(source)
        with self._lock():
            history = self.history()
            try:
                if isinstance(source, Path):
                    source = self._folder / f"{_PREFIX}{bundle.id}-{secrets.token_hex(2)}"
                    copy_bundle(bundle, source, self._held())
                    bundle = open_bundle(source)
                Tagger(bundle, load_cpu_backend(bundle)).warm_up()
                # The same model again repairs the installed copy, and is not a step to roll back.
                if _identity(history[-1]) == _identity(source):
                    history.pop()
                self._switch([*history, source][-KEPT:])
            finally:
                self._remove_unused()
        return bundle

    def rollback(self) -> str:
        """Names the model that is now the present one. A built-in one is not fetched for that."""
        with self._lock():
            history = self.history()[:-1]
            if not history:
                raise InputError(f"there is no earlier model in {self._settings.state_dir} to go back to")
            earlier = history[-1]
            name = open_bundle(earlier).id if isinstance(earlier, Path) else f"the {earlier} model"
            self._switch(history)
        return name

    def find(self, sha256: str) -> Path | None:
        """A file that this node already has in one of its models, and so need not fetch."""
        return find_file(sha256, self._held())

    def _held(self) -> list[Path]:
        return [*(choice for choice in self.history() if isinstance(choice, Path)), *built_bundles()]

    def _lock(self) -> AbstractContextManager[object]:
        from filelock import FileLock

        self._settings.state_path(self._folder.name).mkdir(exist_ok=True)
        return FileLock(self._folder / "lock")

    def _switch(self, history: list[ModelChoice]) -> None:
        index = _Index(history=[Path(choice).name for choice in history])
        write_atomically(self._index, index.model_dump_json().encode())

    def _remove_unused(self) -> None:
        for folder in set(self._folder.glob(f"{_PREFIX}*")) - set(self.history()):
            shutil.rmtree(folder)


def _identity(installed: ModelChoice) -> str:
    """Without the random ending of a copy's name."""
    return installed.name.rpartition("-")[0] if isinstance(installed, Path) else installed

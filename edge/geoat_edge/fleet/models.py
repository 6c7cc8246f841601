"""Brings a node to the ordered model, or back to its own, by the steps of `model install` and `rollback`."""

import contextlib
import shutil
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.fleet.downloads import Downloads
from geoat_edge.fleet.orders import OrderedModel
from geoat_edge.fleet.state import StateFile
from geoat_edge.model.bundle import MANIFEST, Bundle, file_sha256, open_bundle, read_manifest
from geoat_edge.model.catalogue import BUILT_IN, DEFAULT, ModelChoice
from geoat_edge.model.copies import copy_bundle
from geoat_edge.model.installed import InstalledModels
from geoat_edge.model.loading import may_use_gpu
from geoat_edge.pipeline import shown_thresholds
from geoat_edge.privacy import check_withheld, shown_labels
from geoat_edge.settings import RunSettings

REMEMBERED = 20


class ModelChanger:
    def __init__(
        self, settings: RunSettings, state: StateFile, downloads: Downloads, running: Callable[[], Bundle]
    ) -> None:
        self._settings, self._state, self._downloads, self._running = settings, state, downloads, running
        self._installed = InstalledModels(settings)
        self._own_copy, self._staging = state.folder / "own-model", state.folder / "staging"

    def is_a_return(self, model: OrderedModel | None) -> bool:
        return not model or model.files[MANIFEST].sha256 in self._state.now.models

    def follow(self, model: OrderedModel | None) -> Iterator[None]:
        """Yields whenever it waits, and ends once the daemon tags with the model."""
        if model and self._settings.model:
            raise UsageError("this node's config names its model; take `model` out of it")
        if model:
            yield from self._take(model)
        elif own := self._state.now.own_model:
            if not self._go_back_to(own):
                self._installed.install(own if own in BUILT_IN else self._own_copy)
        else:
            return
        while not (self._settings.model or self._runs(self._installed.history()[-1])):
            yield
        if not model:
            self._state.save(own_model=None)
            shutil.rmtree(self._own_copy, ignore_errors=True)

    def _take(self, model: OrderedModel) -> Iterator[None]:
        identity = model.files[MANIFEST].sha256
        self._keep_own()
        if not self._go_back_to(identity):
            try:
                self._installed.install((yield from self._gather(model)))
            finally:
                shutil.rmtree(self._staging, ignore_errors=True)
        if identity not in self._state.now.models:
            self._state.save(models=[*self._state.now.models, identity][-REMEMBERED:])

    def _gather(self, model: OrderedModel) -> Generator[None, None, Path]:
        """A folder of links to the bundle's files, of which only those that the node lacks are fetched."""
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir(parents=True)
        (self._staging / MANIFEST).symlink_to((yield from self._downloads.fetch(model.files[MANIFEST])))
        manifest = read_manifest(self._staging)
        shown_thresholds(manifest, self._settings)
        if not self.is_a_return(model):  # a new model may publish a withheld class under another name
            withheld = self._state.now.settings.withhold or []
            dormant = shown_labels(withheld, self._running().manifest.labels)
            check_withheld(manifest.labels, shown_labels(withheld, dormant))
        for name in manifest.files if may_use_gpu(self._settings) else manifest.files_for_a_cpu():
            if not (file := model.files.get(name)):
                continue  # opening the bundle says whether it can do without
            path = self._installed.find(file.sha256) or (yield from self._downloads.fetch(file))
            (self._staging / name).symlink_to(path.absolute())
        return self._staging

    def _go_back_to(self, identity: str) -> bool:
        """True if that model is the installed one, now or already."""
        *earlier, present = map(_identity, self._installed.history())
        if present != identity and earlier[-1:] == [identity]:
            with contextlib.suppress(InputError):
                self._installed.rollback()
                return True
        return present == identity

    def _keep_own(self) -> None:
        """A node keeps three models, and any number of ordered ones may come. The copy is of hard links."""
        if self._state.now.own_model:
            return
        own = self._installed.history()[-1]
        shutil.rmtree(self._own_copy, ignore_errors=True)
        if isinstance(own, Path):
            try:
                copy_bundle(open_bundle(own), self._state.path_of(self._own_copy.name), [own])
            except InputError:
                own = DEFAULT
        self._state.save(own_model=_identity(own))

    def _runs(self, choice: ModelChoice) -> bool:
        folder = self._running().folder
        if isinstance(choice, Path):
            return folder == choice
        return folder.parent != self._settings.state_dir / "models"


def _identity(choice: ModelChoice) -> str:
    """Not the bundle's id, which two releases of geoat may work out differently."""
    try:
        return file_sha256(choice / MANIFEST) if isinstance(choice, Path) else choice
    except OSError:
        return ""

"""Choosing a bundle and a back end for a command that runs once."""

import logging
from pathlib import Path

from geoat_edge.core.errors import ServiceError
from geoat_edge.model.backend import Backend
from geoat_edge.model.bundle import Bundle, open_bundle
from geoat_edge.model.cpu import load_cpu_backend
from geoat_edge.model.installed import InstalledModels
from geoat_edge.model.settings import ModelSettings
from geoat_edge.model.tagger import Tagger
from geoat_edge.model.tensorrt.engines import Engines
from geoat_edge.model.tensorrt.libraries import has_tensorrt

log = logging.getLogger(__name__)


def choose_bundle(settings: ModelSettings) -> Bundle:
    """`--model`, or else the installed model, or else the starter."""
    return open_or_starter(settings.model or InstalledModels(settings).history()[-1])


def open_or_starter(folder: Path | None) -> Bundle:
    if folder:
        return open_bundle(folder)
    from geoat_edge.model.starter.cache import starter_bundle

    return starter_bundle()


def load_tagger(settings: ModelSettings) -> Tagger:
    """Keeps one back end for life, so that results are repeatable. `auto` uses an engine but builds none."""
    bundle = choose_bundle(settings)
    return Tagger(bundle, _load_backend(bundle, settings))


def _load_backend(bundle: Bundle, settings: ModelSettings) -> Backend:
    if settings.backend == "tensorrt":
        return Engines(settings).load_or_build(bundle)
    if settings.backend == "auto" and has_tensorrt():
        try:
            if engine := Engines(settings).load(bundle):
                return engine
            log.info("using the CPU; --backend tensorrt builds an engine for this model, once")
        except ServiceError as error:
            log.warning("using the CPU: %s", error)
    return load_cpu_backend(bundle, settings.threads)

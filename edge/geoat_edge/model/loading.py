"""Choosing a bundle and a back end."""

import logging
from collections.abc import Callable

from geoat_edge.core.errors import ServiceError
from geoat_edge.model.backend import Backend
from geoat_edge.model.bundle import Bundle
from geoat_edge.model.catalogue import open_model
from geoat_edge.model.cpu import load_cpu_backend
from geoat_edge.model.installed import InstalledModels
from geoat_edge.model.settings import ModelSettings
from geoat_edge.model.tagger import Tagger
from geoat_edge.model.tensorrt.engines import Engines
from geoat_edge.model.tensorrt.libraries import has_tensorrt

log = logging.getLogger(__name__)


def choose_bundle(settings: ModelSettings) -> Bundle:
    """`--model`, or else the installed model, or else the starter."""
    return open_model(settings.model or InstalledModels(settings).history()[-1])


def load_tagger(settings: ModelSettings, opened: Bundle | None = None) -> Tagger:
    """Keeps one back end for life, so that results are repeatable. `auto` uses an engine but builds none."""
    bundle = opened or choose_bundle(settings)
    return Tagger(bundle, choose_backend(bundle, settings, _cached_engine_or_cpu))


def may_use_gpu(settings: ModelSettings) -> bool:
    return settings.backend == "tensorrt" or (settings.backend == "auto" and has_tensorrt())


def choose_backend(
    bundle: Bundle,
    settings: ModelSettings,
    auto: Callable[[Bundle, ModelSettings], Backend],
    interrupted: Callable[[], bool] = lambda: False,
) -> Backend:
    """`auto` gives the back end of `--backend auto` on a machine with TensorRT."""
    if settings.backend == "tensorrt":
        return Engines(settings, interrupted).load_or_build(bundle)
    if may_use_gpu(settings):
        return auto(bundle, settings)
    return load_cpu_backend(bundle, settings.threads)


def _cached_engine_or_cpu(bundle: Bundle, settings: ModelSettings) -> Backend:
    try:
        if engine := Engines(settings).load(bundle):
            return engine
        log.info("using the CPU; --backend tensorrt builds an engine for this model, once")
    except ServiceError as error:
        log.warning("using the CPU: %s", error)
    return load_cpu_backend(bundle, settings.threads)

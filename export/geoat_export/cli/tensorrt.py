"""`geoat-export tensorrt`: build a bundle's engine for this machine's GPU."""

from pathlib import Path
from typing import Annotated

import typer

from geoat_edge.core.errors import UsageError
from geoat_edge.core.flags import with_settings
from geoat_export.extras import needing_the_export_extra
from geoat_export.settings import EngineSettings


@with_settings
def tensorrt(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A bundle from geoat-export.")],
    settings: EngineSettings,
) -> None:
    """Build and test a bundle's TensorRT engine. Run it on the node: an engine suits one GPU.

    The engine goes to the cache in --state-dir, where geoat-edge finds it.
    """
    from geoat_edge.model.bundle import open_bundle
    from geoat_edge.model.info import as_text, median_ms
    from geoat_edge.model.tensorrt.engines import Engines

    if settings.run and settings.via == "onnx":
        raise UsageError("--run is for --via torch-tensorrt")
    bundle = open_bundle(folder)
    compiler = None
    if settings.via == "torch-tensorrt":
        with needing_the_export_extra():
            from geoat_export.torch_engine import torch_compiler

        compiler = torch_compiler(bundle, settings.run)
    engines = Engines(settings)
    backend = engines.build(bundle, compiler)
    answer = bundle.known_answer()
    facts = {
        "model": bundle.id,
        "backend": backend.name,
        "engine": engines.cached(bundle, backend.precision),
        "engine_ms": round(median_ms(lambda: backend.logits(answer.logmel[0], answer.context[0]), 20), 2),
    }
    print(as_text(facts))

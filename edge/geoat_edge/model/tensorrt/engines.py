"""The node's cache of engines. Each suits one graph, GPU and TensorRT version, and is tested before use."""

import hashlib
import logging
import re
from collections.abc import Callable
from pathlib import Path

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.files import write_atomically
from geoat_edge.core.settings import StateSettings
from geoat_edge.model.backend import check_known_answer
from geoat_edge.model.bundle import Bundle, Precision, graph_files
from geoat_edge.model.tensorrt.builder import build_in_subprocess
from geoat_edge.model.tensorrt.execution import TensorRtBackend
from geoat_edge.model.tensorrt.libraries import gpu_name, import_tensorrt

log = logging.getLogger(__name__)

# The INT8 graph uses ONNX Runtime's dynamic quantisation, which TensorRT does not read.
PREFERENCE: tuple[Precision, ...] = ("fp16", "fp32")
KEPT = 4

# Makes an engine some other way than from the ONNX graph, given the path of the timing cache.
Compiler = Callable[[Bundle, Precision, Path], bytes]


def gpu_precisions(bundle: Bundle) -> list[Precision]:
    precisions = [precision for precision in PREFERENCE if precision in bundle.precisions]
    if not precisions:
        raise ServiceError(f"the model {bundle.id} has no FP16 or FP32 graph for the GPU")
    return precisions


class Engines:
    def __init__(self, settings: StateSettings, interrupted: Callable[[], bool] = lambda: False) -> None:
        version = import_tensorrt().__version__
        self._platform = re.sub(r"[^\w.]+", "-", f"{gpu_name()} trt{version}")
        self._folder = settings.state_path("engines")
        self._folder.mkdir(exist_ok=True)
        self._interrupted = interrupted
        self.timing_cache = self._folder / f"{self._platform}.timing"

    def cached(self, bundle: Bundle, precision: Precision) -> Path | None:
        return next(self._folder.glob(f"{self._key(bundle, precision)}.*.engine"), None)

    def load(self, bundle: Bundle) -> TensorRtBackend | None:
        """None if no engine is cached. One that no longer works is an error."""
        for precision in gpu_precisions(bundle):
            if path := self.cached(bundle, precision):
                plan = path.read_bytes()
                try:
                    # TensorRT trusts its input, so a damaged file must not reach it.
                    if path != self._path(bundle, precision, plan):
                        raise ServiceError("it does not match its checksum")
                    return _tested(bundle, precision, plan)
                except ServiceError as error:
                    raise ServiceError(f"the engine {path} is stale: {error}") from None
        return None

    def load_or_build(
        self, bundle: Bundle, on_stale: Callable[[Exception], None] = log.warning
    ) -> TensorRtBackend:
        gpu_precisions(bundle)
        try:
            if backend := self.load(bundle):
                return backend
        except ServiceError as error:
            on_stale(error)
        return self.build(bundle)

    def build(self, bundle: Bundle, compiler: Compiler | None = None) -> TensorRtBackend:
        """At the lowest precision that passes the known-answer test. It replaces any cached engine."""
        *preferred, last = gpu_precisions(bundle)
        for precision in preferred:
            try:
                return self._build(bundle, precision, compiler)
            except ServiceError as error:
                log.warning("%s; trying a higher precision", error)
        return self._build(bundle, last, compiler)

    def _build(self, bundle: Bundle, precision: Precision, compiler: Compiler | None) -> TensorRtBackend:
        log.info("building a TensorRT engine for %s at %s, which can take minutes", bundle.id, precision)
        if compiler:
            plan = compiler(bundle, precision, self.timing_cache)
        else:
            plan = build_in_subprocess(bundle.graph(precision), self.timing_cache, self._interrupted)
        backend = _tested(bundle, precision, plan)
        for other in gpu_precisions(bundle):
            while replaced := self.cached(bundle, other):
                replaced.unlink()
        oldest_first = sorted(self._folder.glob("*.engine"), key=lambda path: path.stat().st_mtime)
        for path in oldest_first[: 1 - KEPT]:
            path.unlink()
        write_atomically(self._path(bundle, precision, plan), plan)
        return backend

    def _key(self, bundle: Bundle, precision: Precision) -> str:
        # Models that differ only in their encoder's weights have the same graph file.
        content = "".join(bundle.files.get(name, "")[:16] for name in graph_files(precision))
        return f"{content}-{self._platform}-{precision}"

    def _path(self, bundle: Bundle, precision: Precision, plan: bytes) -> Path:
        return self._folder / f"{self._key(bundle, precision)}.{hashlib.sha256(plan).hexdigest()[:16]}.engine"


def _tested(bundle: Bundle, precision: Precision, plan: bytes) -> TensorRtBackend:
    backend = TensorRtBackend(plan, precision)
    check_known_answer(backend, bundle)
    return backend

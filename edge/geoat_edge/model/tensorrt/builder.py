"""ONNX graph to TensorRT engine. It runs as a process of its own, which can be stopped and may crash."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.files import write_atomically
from geoat_edge.core.processes import run_child
from geoat_edge.model.tensorrt.libraries import gpu_name, import_tensorrt, release_of, trt_logger

# A Jetson's GPU shares its memory with the system, and the default is all of it.
WORKSPACE_BYTES = 1 << 30
COMPILER_FLAGS, NO_FUSION = "__LUNOWUD", "-peep:fc_h_fusion=off"


def avoid_known_miscompiles() -> None:
    """On Thor, fusing the q, k and v projections is reported to corrupt them (TensorRT-Edge-LLM #151)."""
    flags = os.environ.get(COMPILER_FLAGS, "").split()
    if release_of(import_tensorrt()) >= (10, 13) and "sm110" in gpu_name() and NO_FUSION not in flags:
        os.environ[COMPILER_FLAGS] = " ".join([*flags, NO_FUSION])


def build_engine(graph: Path, timing_cache: Path) -> bytes:
    avoid_known_miscompiles()
    trt, logger = import_tensorrt(), trt_logger()
    builder = trt.Builder(logger)
    # Strong typing takes each layer's precision from the graph. TensorRT 11 knows no other way.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(graph)):
        reason = parser.get_error(0).desc() if parser.num_errors else logger.last_error
        raise ServiceError(f"cannot parse it: {' '.join(reason.split())}")
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    for content in (timing_cache.read_bytes() if timing_cache.exists() else b"", b""):
        timings = config.create_timing_cache(content)
        if timings is not None and config.set_timing_cache(timings, ignore_mismatch=False):
            break
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise ServiceError(logger.last_error)
    if timings is not None:
        write_atomically(timing_cache, bytes(timings.serialize()))
    return bytes(engine)


def build_in_subprocess(graph: Path, timing_cache: Path, interrupted: Callable[[], bool]) -> bytes:
    """Raises InterruptedError soon after `interrupted()` turns true."""
    try:
        return run_child(f"{__name__}:_main", str(graph), str(timing_cache), interrupted=interrupted)
    except ServiceError as error:
        raise ServiceError(f"TensorRT built no engine from {graph}: {error}") from None


def _main(graph: str, timing_cache: str) -> None:
    os.nice(10)
    # The engine leaves by stdout, so whatever the libraries print must go elsewhere.
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)
        try:
            output.write(build_engine(Path(graph), Path(timing_cache)))
        except ServiceError as error:
            sys.exit(str(error))

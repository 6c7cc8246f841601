"""NVIDIA's packages, which only a node with a GPU has: importing them, and reading their failures."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.processes import run_child

OLDEST_TENSORRT = (10, 3)


def has_tensorrt() -> bool:
    return importlib.util.find_spec("tensorrt") is not None


def import_tensorrt() -> Any:
    trt = import_or_explain(
        "tensorrt", "install TensorRT; on a Jetson, make the environment with scripts/make-venv"
    )
    if release_of(trt) < OLDEST_TENSORRT:
        raise ServiceError(f"TensorRT {trt.__version__} is too old: geoat needs 10.3 (JetPack 6.1) or later")
    return trt


def release_of(trt: Any) -> tuple[int, ...]:
    return tuple(map(int, trt.__version__.split(".")[:2]))


def import_cuda() -> Any:
    return import_or_explain(
        "cuda.bindings.runtime", "install the cuda-python that matches this machine's CUDA"
    )


def import_or_explain(module: str, advice: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise ServiceError(f"cannot import {module} ({error}); {advice}") from None


def checked(function: Callable[..., tuple], *arguments: Any) -> Any:
    """Call a CUDA function, which returns its status followed by its result, if it has one."""
    try:
        status, *results = function(*arguments)
    except RuntimeError as error:  # the driver library is missing
        raise ServiceError(f"CUDA cannot start: {error}") from None
    if status != 0:
        raise ServiceError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


def gpu_name() -> str:
    """Such as "Orin sm87 x8": Orin modules share a name, and differ in their count of multiprocessors."""
    try:
        gpu = checked(import_cuda().cudaGetDeviceProperties, 0)
    except ServiceError as error:
        raise ServiceError(f"no usable NVIDIA GPU: {error}") from None
    name = gpu.name.partition(b"\0")[0].decode()
    return f"{name} sm{gpu.major}{gpu.minor} x{gpu.multiProcessorCount}"


def probe_gpu(interrupted: Callable[[], bool]) -> None:
    """Raises if there is no usable GPU. It asks a child, since CUDA starts only once in a process."""
    run_child(f"{__name__}:_probe", interrupted=interrupted)


def _probe() -> None:
    try:
        import_tensorrt()
        gpu_name()
    except ServiceError as error:
        sys.exit(str(error))


@functools.cache
def trt_logger() -> Any:
    """TensorRT keeps the first logger that a process gives it, and says why a call failed only there."""
    trt = import_tensorrt()

    class ErrorKeeper(trt.ILogger):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.last_error = "TensorRT gave no reason"

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.last_error = " ".join(message.split())

    return ErrorKeeper()

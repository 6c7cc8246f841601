"""A stand-in for a GPU. NVIDIA's real parser and builder run; only the engine's execution is simulated."""

import importlib
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from geoat_edge.model.tensorrt.libraries import has_tensorrt, trt_logger
from tests.support.shared import REPOSITORY

MODULES = Path(__file__).parent / "modules"


@contextmanager
def simulated_gpu():
    """Yields the simulated device. Inside, `import tensorrt` gives the stand-in, in child processes too."""
    pytest.importorskip("tensorrt_rtx")
    runtime = pytest.importorskip("cuda.bindings.runtime")
    if has_tensorrt() or runtime.cudaGetDeviceCount()[0] == 0:
        pytest.skip("this machine has TensorRT or a GPU of its own")
    real_functions = dict(vars(runtime))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(MODULES)
        patch.setenv("PYTHONPATH", os.pathsep.join(map(str, [MODULES, REPOSITORY])))
        try:
            yield importlib.import_module("tensorrt").device
        finally:
            vars(runtime).update(real_functions)
            sys.modules.pop("tensorrt", None)
            trt_logger.cache_clear()

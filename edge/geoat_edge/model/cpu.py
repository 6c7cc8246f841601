"""The ONNX Runtime back end."""

import threading
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import onnxruntime

from geoat_edge.core.errors import InputError
from geoat_edge.model.backend import check_known_answer
from geoat_edge.model.bundle import CONTEXT, LOGITS, LOGMEL, Bundle, Precision

# FP16 comes last: CPUs emulate it.
PREFERENCE: tuple[Precision, ...] = ("int8", "fp32", "fp16")


_shared_memory: AbstractContextManager | None = None  # held by the model that is working in it


def share_working_memory() -> None:
    """Models loaded from now on take turns on the heap, where their working memory is numpy's in between.

    An arena of ONNX Runtime's would hold it for one model alone. Use `keep_freed_memory` with this.
    """
    global _shared_memory
    _shared_memory = _shared_memory or threading.Lock()


class CpuBackend:
    def __init__(self, graph: Path, precision: Precision, threads: int = 1) -> None:
        self.name = f"cpu-{precision}"
        self.precision = precision
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Both hold buffers for longer than the allocator needs, and so take more memory and more time.
        options.enable_mem_pattern = options.enable_mem_reuse = False
        self._turn = _shared_memory or nullcontext()
        options.enable_cpu_mem_arena = not _shared_memory
        options.log_severity_level = 4  # failures arrive as exceptions
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise InputError(f"ONNX Runtime cannot load {graph}: {str(error).splitlines()[0]}") from None

    def logits(self, logmel: np.ndarray, context: np.ndarray) -> np.ndarray:
        with self._turn:
            return self._session.run([LOGITS], {LOGMEL: logmel[None], CONTEXT: context[None]})[0][0]


def load_cpu_backend(bundle: Bundle, threads: int = 1) -> CpuBackend:
    precision = next(precision for precision in PREFERENCE if precision in bundle.precisions)
    backend = CpuBackend(bundle.graph(precision), precision, threads)
    check_known_answer(backend, bundle)
    return backend

"""The ONNX Runtime back end."""

from pathlib import Path

import numpy as np
import onnxruntime

from geoat_edge.core.errors import InputError
from geoat_edge.model.backend import check_known_answer
from geoat_edge.model.bundle import CONTEXT, LOGITS, LOGMEL, Bundle, Precision

# FP16 comes last: CPUs emulate it.
PREFERENCE: tuple[Precision, ...] = ("int8", "fp32", "fp16")


class CpuBackend:
    def __init__(self, graph: Path, precision: Precision, threads: int = 1) -> None:
        self.name = f"cpu-{precision}"
        self.precision = precision
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_mem_pattern = False
        options.log_severity_level = 4  # failures arrive as exceptions
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise InputError(f"ONNX Runtime cannot load {graph}: {str(error).splitlines()[0]}") from None

    def logits(self, logmel: np.ndarray, context: np.ndarray) -> np.ndarray:
        return self._session.run([LOGITS], {LOGMEL: logmel[None], CONTEXT: context[None]})[0][0]


def load_cpu_backend(bundle: Bundle, threads: int = 1) -> CpuBackend:
    precision = next(precision for precision in PREFERENCE if precision in bundle.precisions)
    backend = CpuBackend(bundle.graph(precision), precision, threads)
    check_known_answer(backend, bundle)
    return backend

"""The back end of `--backend auto` in the daemon: an engine while it works, and the CPU before and after."""

import logging

import numpy as np

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.model.backend import Backend

log = logging.getLogger(__name__)

GPU_FAULT = "model.gpu"


class Failover:
    def __init__(self, cpu: Backend, faults: FaultRegister) -> None:
        self._faults = faults
        self.tried = False  # whether an engine has had its chance
        self._cpu = cpu
        self._switch(cpu)

    def use(self, engine: Backend) -> None:
        self._faults.set(GPU_FAULT, None)
        self._switch(engine)
        log.info("switched to %s", engine.name)

    def report(self, error: Exception) -> None:
        self._faults.set(GPU_FAULT, f"using the CPU instead of TensorRT: {error}")

    def logits(self, logmel: np.ndarray, context: np.ndarray) -> np.ndarray:
        try:
            return self._active.logits(logmel, context)
        except ServiceError as error:
            # For good: most CUDA errors spoil the process's context until it exits.
            self.report(error)
            self._switch(self._cpu)
            return self._cpu.logits(logmel, context)

    def _switch(self, backend: Backend) -> None:
        self._active, self.name, self.precision = backend, backend.name, backend.precision

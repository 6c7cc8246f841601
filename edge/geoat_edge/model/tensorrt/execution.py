"""The TensorRT back end. A window costs one launch of a CUDA graph that copies in, infers and copies out."""

import ctypes
import math
import weakref
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from geoat_edge.core.errors import ServiceError
from geoat_edge.model.bundle import CONTEXT, LOGMEL, Precision
from geoat_edge.model.tensorrt.libraries import checked, import_cuda, import_tensorrt, trt_logger


@dataclass(frozen=True)
class _Buffer:
    array: np.ndarray  # a view of the pinned host memory
    host: int
    device: int


class TensorRtBackend:
    def __init__(self, plan: bytes, precision: Precision) -> None:
        self.name = f"tensorrt-{precision}"
        self.precision = precision
        self._cuda, trt = import_cuda(), import_tensorrt()
        self._resources = ExitStack()
        weakref.finalize(self, self._resources.close)
        # The bindings keep the runtime and the engine alive for as long as the context.
        runtime = trt.Runtime(trt_logger())
        engine = _required(runtime.deserialize_cuda_engine(plan), "load the engine")
        self._context = _required(engine.create_execution_context(), "make an execution context")
        self._stream = checked(self._cuda.cudaStreamCreateWithFlags, self._cuda.cudaStreamNonBlocking)
        self._resources.callback(self._cuda.cudaStreamDestroy, self._stream)
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        buffers = {name: self._bind(engine, name) for name in names}
        self._inputs = {
            name: buffers.pop(name)
            for name in names
            if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
        }
        if len(buffers) != 1 or not self._inputs.keys() <= {LOGMEL, CONTEXT}:
            raise ServiceError(f"the engine is not a geoat model: its tensors are {', '.join(names)}")
        (self._output,) = buffers.values()  # Torch-TensorRT chooses its own name for it
        self._graph = self._capture()

    def logits(self, logmel: np.ndarray, context: np.ndarray) -> np.ndarray:
        given = {LOGMEL: logmel, CONTEXT: context}
        for name, buffer in self._inputs.items():
            buffer.array[0] = given[name]
        if self._graph is None:
            self._enqueue()
        else:
            checked(self._cuda.cudaGraphLaunch, self._graph, self._stream)
        checked(self._cuda.cudaStreamSynchronize, self._stream)
        logits = self._output.array[0].copy()
        if not np.isfinite(logits).all():
            raise ServiceError(f"{self.name} gave scores that are not finite")
        return logits

    def _bind(self, engine: Any, name: str) -> _Buffer:
        shape = tuple(engine.get_tensor_shape(name))
        if engine.get_tensor_dtype(name) != import_tensorrt().float32 or min(shape) < 1:
            raise ServiceError(f"the engine is not a geoat model: {name} is not float32 of a fixed shape")
        floats = ctypes.c_float * math.prod(shape)
        host = checked(self._cuda.cudaMallocHost, ctypes.sizeof(floats))
        self._resources.callback(self._cuda.cudaFreeHost, host)
        device = checked(self._cuda.cudaMalloc, ctypes.sizeof(floats))
        self._resources.callback(self._cuda.cudaFree, device)
        _required(self._context.set_tensor_address(name, device), f"bind {name}")
        array = np.ctypeslib.as_array(floats.from_address(host)).reshape(shape)
        array.fill(0)
        return _Buffer(array, host, device)

    def _enqueue(self) -> None:
        copy, kinds, output = self._cuda.cudaMemcpyAsync, self._cuda.cudaMemcpyKind, self._output
        for buffer in self._inputs.values():
            checked(
                copy,
                buffer.device,
                buffer.host,
                buffer.array.nbytes,
                kinds.cudaMemcpyHostToDevice,
                self._stream,
            )
        _required(self._context.execute_async_v3(int(self._stream)), "run the engine")
        checked(
            copy, output.host, output.device, output.array.nbytes, kinds.cudaMemcpyDeviceToHost, self._stream
        )

    def _capture(self) -> Any:
        """None where the engine has a layer that cannot be captured; it is then enqueued each time."""
        cuda = self._cuda
        # The first run updates TensorRT's own state, which must not be recorded.
        self._enqueue()
        checked(cuda.cudaStreamSynchronize, self._stream)
        # Thread-local, since the previous model may be tagging on another thread.
        mode = cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        checked(cuda.cudaStreamBeginCapture, self._stream, mode)
        try:
            try:
                self._enqueue()
            finally:
                graph = checked(cuda.cudaStreamEndCapture, self._stream)
                self._resources.callback(cuda.cudaGraphDestroy, graph)
        except ServiceError:
            cuda.cudaGetLastError()  # clears it
            return None
        executable = checked(cuda.cudaGraphInstantiate, graph, 0)
        self._resources.callback(cuda.cudaGraphExecDestroy, executable)
        return executable


def _required(result: Any, action: str) -> Any:
    """TensorRT reports failure by returning None or False."""
    if result is None or result is False:
        raise ServiceError(f"TensorRT cannot {action}: {trt_logger().last_error}")
    return result

"""CUDA's runtime on host memory. Work on a stream waits for a synchronise, as it may on a real GPU."""

import ctypes
import functools
import os
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from cuda.bindings import runtime

SUCCESS = runtime.cudaError_t.cudaSuccess


class Device:
    def __init__(self):
        self.name = b"Simulated GPU"
        self.capability, self.found = (8, 6), None
        self.builds = []  # the compiler's flags and the timing cache that each build began with
        self.faults = set()  # of "lost", "wrong", "overflow", "uncapturable" and "unreadable"
        self.calls = Counter()
        self.held = {}  # each live allocation, stream and graph, by address or handle
        for name in [name for name in dir(self) if name.startswith("cuda")]:
            setattr(runtime, name, self._after_real_call(getattr(runtime, name), getattr(self, name)))

    def _after_real_call(self, real, simulated):
        @functools.wraps(simulated)
        def call(*arguments):
            # Without a driver, the real function checks and converts its arguments, then returns an error.
            results = len(real(*arguments))
            self.calls[simulated.__name__] += 1
            if "lost" in self.faults and simulated.__name__ == "cudaStreamSynchronize":
                return (runtime.cudaError_t.cudaErrorIllegalAddress,)
            result = simulated(*arguments)
            return result if isinstance(result, tuple) else (SUCCESS, result)[:results]

        return call

    def enqueue(self, stream, work):
        stream = self.held[int(stream)]
        (stream.pending if stream.captured is None else stream.captured).append(work)

    def is_capturing(self, stream):
        return self.held[int(stream)].captured is not None

    def memory(self, address, kind):
        held_kind, buffer = self.held[address]
        assert held_kind == kind
        return buffer

    def _allocate(self, kind, size):
        buffer = ctypes.create_string_buffer(b"\xff" * size, size)
        self.held[ctypes.addressof(buffer)] = (kind, buffer)
        return ctypes.addressof(buffer)

    def _handle(self, kind, value):
        self.held[id(value)] = value
        return kind(id(value))

    def _release(self, handle):
        del self.held[int(handle)]

    def cudaGetDeviceProperties(self, device):
        if self.found is None:  # as CUDA does, it looks once in each process
            self.found = not Path(os.environ.get("SIMULATED_NO_DRIVER_WHILE", "/nonexistent")).exists()
        if not self.found:
            return runtime.cudaError_t.cudaErrorNoDevice, None
        major, minor = self.capability
        return SimpleNamespace(name=self.name, major=major, minor=minor, multiProcessorCount=8)

    def cudaMallocHost(self, size):
        return self._allocate("host", size)

    def cudaMalloc(self, size):
        return self._allocate("device", size)

    def cudaStreamCreateWithFlags(self, flags):
        return self._handle(runtime.cudaStream_t, SimpleNamespace(pending=[], captured=None))

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        up = kind == runtime.cudaMemcpyKind.cudaMemcpyHostToDevice
        target = self.memory(target, "device" if up else "host")
        source = self.memory(source, "host" if up else "device")
        assert size == len(target) == len(source)
        self.enqueue(stream, lambda: ctypes.memmove(target, source, size))

    def cudaStreamSynchronize(self, stream):
        assert not self.is_capturing(stream)
        pending = self.held[int(stream)].pending
        while pending:
            pending.pop(0)()

    def cudaStreamBeginCapture(self, stream, mode):
        self.held[int(stream)].captured = []

    def cudaStreamEndCapture(self, stream):
        stream = self.held[int(stream)]
        captured, stream.captured = stream.captured, None
        if "uncapturable" in self.faults:
            return runtime.cudaError_t.cudaErrorStreamCaptureInvalidated, None
        return self._handle(runtime.cudaGraph_t, captured)

    def cudaGraphInstantiate(self, graph, flags):
        return self._handle(runtime.cudaGraphExec_t, list(self.held[int(graph)]))

    def cudaGraphLaunch(self, graph, stream):
        for work in self.held[int(graph)]:
            self.enqueue(stream, work)

    cudaFree = cudaFreeHost = cudaStreamDestroy = cudaGraphDestroy = cudaGraphExecDestroy = _release

"""TensorRT-RTX under TensorRT's name. It builds for a named GPU, and ONNX Runtime plays the engine."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tensorrt_rtx as real

from tests.support.simulated_gpu.device import Device

__version__ = os.environ.get("SIMULATED_VERSION", "10.3.0")
device = Device()


def __getattr__(name):
    return getattr(real, name)


class TimingCache:
    """TensorRT-RTX ignores timing caches. This one grows by a byte with each build."""

    MAGIC = b"timings"

    def __init__(self, content):
        self.content = content or self.MAGIC

    def serialize(self):
        return self.content


class Config:
    def __init__(self, config):
        self.real, self.timings = config, TimingCache(b"")
        self.set_memory_pool_limit = config.set_memory_pool_limit

    def create_timing_cache(self, serialized_timing_cache):
        cache = TimingCache(serialized_timing_cache)
        return cache if cache.content.startswith(cache.MAGIC) else None

    def set_timing_cache(self, cache, ignore_mismatch):
        self.timings = cache
        return True


class Builder(real.Builder):
    def create_builder_config(self):
        config = super().create_builder_config()
        config.num_compute_capabilities = 1
        config.set_compute_capability(real.ComputeCapability.SM86, 0)
        return Config(config)

    def build_serialized_network(self, network, config):
        print("a library's chatter on stdout")
        if os.environ.get("SIMULATED_BUILD") == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        while os.environ.get("SIMULATED_BUILD") == "endless":
            time.sleep(1)
        device.builds.append((os.environ.get("__LUNOWUD", ""), config.timings.content))
        config.timings.content += b"+"
        engine = super().build_serialized_network(network, config.real)
        return None if engine is None else _with_its_weights(Path(network.name))


def _with_its_weights(graph):
    """Not onnx.load's own way, which refuses an installed model's hard links."""
    model = onnx.load(graph, load_external_data=False)
    for tensor in model.graph.initializer:
        if where := {entry.key: entry.value for entry in tensor.external_data}:
            with graph.with_name(where["location"]).open("rb") as file:
                file.seek(int(where["offset"]))
                tensor.raw_data = file.read(int(where["length"]))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return model.SerializeToString()


class OnnxParser(real.OnnxParser):
    def __init__(self, network, logger):
        super().__init__(network, logger)
        self.network = network

    def parse_from_file(self, model):
        parsed = super().parse_from_file(model)
        self.network.name = model
        return parsed


class Runtime:
    def __init__(self, logger):
        self.logger = logger

    def deserialize_cuda_engine(self, serialized_engine):
        if "unreadable" in device.faults:
            device.faults.remove("unreadable")
            self.logger.log(real.ILogger.Severity.ERROR, "The engine plan file is not compatible")
            return None
        return Engine(serialized_engine)


class Engine:
    def __init__(self, graph):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(graph, options)
        self.inputs = [tensor.name for tensor in self.session.get_inputs()]
        self.tensors = {
            tensor.name: tensor for tensor in self.session.get_inputs() + self.session.get_outputs()
        }
        self.num_io_tensors = len(self.tensors)

    def get_tensor_name(self, index):
        return list(self.tensors)[index]

    def get_tensor_mode(self, name):
        return real.TensorIOMode.INPUT if name in self.inputs else real.TensorIOMode.OUTPUT

    def get_tensor_shape(self, name):
        return real.Dims([size if isinstance(size, int) else -1 for size in self.tensors[name].shape])

    def get_tensor_dtype(self, name):
        return real.float32 if self.tensors[name].type == "tensor(float)" else real.float16

    def create_execution_context(self):
        return Context(self)


class Context:
    def __init__(self, engine):
        self.engine = engine
        self.arrays = {}

    def set_tensor_address(self, name, memory):
        shape = self.engine.tensors[name].shape
        self.arrays[name] = np.frombuffer(device.memory(memory, "device"), np.float32).reshape(shape)
        return True

    def execute_async_v3(self, stream_handle):
        assert isinstance(stream_handle, int)
        device.enqueue(stream_handle, self._infer)
        return not ("uncapturable" in device.faults and device.is_capturing(stream_handle))

    def _infer(self):
        (output,) = self.arrays.keys() - self.engine.inputs
        (logits,) = self.engine.session.run(None, {name: self.arrays[name] for name in self.engine.inputs})
        factor = np.inf if "overflow" in device.faults else -1 if "wrong" in device.faults else 1
        self.arrays[output][:] = logits * factor

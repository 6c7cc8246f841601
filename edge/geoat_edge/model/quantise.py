"""Turning an FP32 ONNX graph into an INT8 one for CPUs, or an FP16 one for GPUs."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

Feed = dict[str, np.ndarray]  # a graph's inputs, by name

# Nodes whose names start with this keep FP32 in every precision.
FULL_PRECISION = "fp32/"
# An eighth of FP16's largest number, since other inputs reach further than the examples.
FP16_LIMIT = 8192
# These lose too much in FP16, or take arguments that must be FP32.
_NEVER_FP16 = frozenset(
    [
        "Cast",
        "Constant",
        "ConstantOfShape",
        "CumSum",
        "Exp",
        "Log",
        "Pow",
        "Range",
        "ReduceL2",
        "ReduceLogSumExp",
        "ReduceSum",
        "Resize",
    ]
)


def to_int8(source: Path, target: Path, examples: Sequence[Feed] = ()) -> None:
    """Quantise products with constant matrices; given `examples` to calibrate on, convolutions instead.

    Weights get 7 bits: with 8, sums saturate on x86 processors without VNNI, and the output is garbage.
    """
    model = onnx.load(source)
    if examples:
        _quantise_convolutions(model, target, examples)
    else:
        quantise_products(model.graph)
        onnx.save(model, target)


def quantise_products(graph: onnx.GraphProto) -> None:
    """As ONNX Runtime's `quantize_dynamic` does, which spends seconds on taking one column at a time."""
    matrices = {
        tensor.name: tensor
        for tensor in graph.initializer
        if len(tensor.dims) == 2 and tensor.data_type == TensorProto.FLOAT
    }
    nodes: list[onnx.NodeProto] = []
    quantised: dict[str, list[str]] = {}  # the names of a tensor's integers, scale and zero point

    def parts_of(name: str) -> list[str]:
        if name not in quantised:
            quantised[name] = [f"{name}_{part}" for part in ("quantized", "scale", "zero_point")]
            if name in matrices:
                arrays = _seven_bits(numpy_helper.to_array(matrices[name]))
                graph.initializer.extend(map(numpy_helper.from_array, arrays, quantised[name]))
            else:
                add("DynamicQuantizeLinear", [name], *quantised[name])
        return quantised[name]

    def add(kind: str, inputs: list[str], *outputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, outputs, f"{outputs[0]}/{kind}", **attributes))
        return outputs[0]

    for node in graph.node:
        by_matrix = node.op_type == "MatMul" and node.input[1] in matrices and node.input[0] not in matrices
        if not by_matrix or node.name.startswith(FULL_PRECISION):
            nodes.append(node)
            continue
        (x, x_scale, x_zero), (weight, scale, zero) = map(parts_of, node.input)
        name = node.output[0]
        sums = add("MatMulInteger", [x, weight, x_zero, zero], f"{name}/sums")
        sums = add("Cast", [sums], f"{name}/floats", to=TensorProto.FLOAT)
        add("Mul", [sums, add("Mul", [x_scale, scale], f"{name}/scale")], name)
    del graph.node[:]
    graph.node.extend(nodes)
    unused = quantised.keys() - {name for node in nodes for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in unused:
            del graph.initializer[index]


def _seven_bits(matrix: np.ndarray) -> tuple[np.ndarray, ...]:
    """Integers from -64 to 64, and each column's scale and zero point."""
    scale = np.abs(matrix).max(axis=0) / np.float32(64)
    scale[scale < np.finfo(np.float32).tiny] = 1
    return np.rint(matrix / scale).astype(np.int8), scale, np.zeros(len(scale), np.int8)


def _quantise_convolutions(model: onnx.ModelProto, target: Path, examples: Sequence[Feed]) -> None:
    with _without_advice():
        quantization.quantize_static(
            model,
            target,
            _Examples(examples),
            op_types_to_quantize=["Conv", "Relu"],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
            weight_type=quantization.QuantType.QInt8,
            nodes_to_exclude=[node.name for node in model.graph.node if node.name.startswith(FULL_PRECISION)],
        )


def to_fp16(source: Path, target: Path, examples: Sequence[Feed]) -> None:
    """Inputs and outputs stay FP32, as does each node that meets large numbers on `examples`."""
    model = onnx.load(source)
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    peaks = _peaks(model, examples)
    outputs = {output.name for output in graph.output}
    held = {name: {TensorProto.FLOAT: name} for name in peaks}  # each float tensor's name in each type
    nodes = []

    def as_type(name: str, wanted: TensorProto.DataType) -> str:
        if name not in held:
            return name
        if wanted not in held[name]:
            copy = name if wanted == TensorProto.FLOAT else f"{name}/fp16"
            if name in weights:
                half = numpy_helper.to_array(weights[name]).astype(np.float16)
                weights[copy] = numpy_helper.from_array(half, copy)
            else:
                nodes.append(helper.make_node("Cast", list(held[name].values()), [copy], to=wanted))
            held[name][wanted] = copy
        return held[name][wanted]

    for node in graph.node:
        fits = all(peaks.get(name, 0) < FP16_LIMIT for name in (*node.input, *node.output))
        allowed = node.op_type not in _NEVER_FP16 and not node.name.startswith(FULL_PRECISION)
        wanted = TensorProto.FLOAT16 if fits and allowed else TensorProto.FLOAT
        node.input[:] = [as_type(name, wanted) for name in node.input]
        if wanted == TensorProto.FLOAT16:
            held.update({name: {wanted: f"{name}/fp16"} for name in node.output if name in held})
            node.output[:] = [as_type(name, wanted) for name in node.output]
        nodes.append(node)
    for name in sorted(outputs):
        as_type(name, TensorProto.FLOAT)

    used = {name for node in nodes for name in node.input}
    kept = [tensor for name, tensor in weights.items() if name in used]
    half_graph = helper.make_graph(nodes, graph.name, graph.input, graph.output, kept)
    onnx.save(
        helper.make_model(half_graph, opset_imports=model.opset_import, ir_version=model.ir_version), target
    )


def _peaks(model: onnx.ModelProto, examples: Sequence[Feed]) -> dict[str, float]:
    """The largest magnitude in each FP32 tensor."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    names = [name for node in probe.graph.node for name in node.output if name]
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        probe.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    peaks: dict[str, float] = {}

    def note(name: str, values: np.ndarray) -> None:
        if getattr(values, "dtype", None) == np.float32:
            peaks[name] = max(peaks.get(name, 0), float(np.abs(values).max(initial=0)))

    for tensor in model.graph.initializer:
        note(tensor.name, numpy_helper.to_array(tensor))
    for feed in examples:
        for name, values in (*feed.items(), *zip(names, session.run(names, feed), strict=True)):
            note(name, values)
    return peaks


class _Examples(quantization.CalibrationDataReader):
    def __init__(self, examples: Sequence[Feed]) -> None:
        self._examples = iter(examples)

    def get_next(self) -> Feed | None:
        return next(self._examples, None)


@contextmanager
def _without_advice() -> Iterator[None]:
    """ONNX Runtime's quantiser logs tips for developers through the root logger."""
    handlers = logging.root.handlers
    logging.root.handlers = [logging.NullHandler()]
    try:
        yield
    finally:
        logging.root.handlers = handlers

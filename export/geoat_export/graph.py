"""A PyTorch model as an FP32 ONNX graph with the bundle's interface."""

import logging
import math
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization.onnx_model import ONNXModel

from geoat_edge.core.errors import GeoatError
from geoat_edge.model.bundle import CONTEXT, LOGITS
from geoat_edge.model.encoder_file import ENCODER
from geoat_edge.model.quantise import FULL_PRECISION, Feed
from geoat_train.backbones.htsat_graph import EMBEDDING, clap_graph, has_graph
from geoat_train.fusion import GeoModel

OPSET, IR_VERSION = 18, 8
# Below this many weights, lowering a layer's precision saves nothing worth its error.
LARGE_LAYER = 1 << 20
# The input of CLAP's last patch merging has outliers. It is 1% of the work, and a quarter of INT8's error.
SENSITIVE_LAYER = "'backbone.stages.2.merge'"


def write_fp32(model: GeoModel, example: Feed, path: Path) -> None:
    if has_graph(model.backbone):
        embedding = np.zeros((1, model.backbone.width), np.float32)
        head = _traced(_Head(model).eval(), {EMBEDDING: embedding, CONTEXT: example[CONTEXT]})
        onnx.save(_joined(clap_graph(model.backbone), head.graph), path)
    else:
        onnx.save(_traced(model, example), path)


class _Head(torch.nn.Module):
    def __init__(self, model: GeoModel) -> None:
        super().__init__()
        self.head, self.context_norm = model.head, model.context_norm

    def forward(self, embedding: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        return self.head(embedding, self.context_norm(context))


def _joined(encoder: onnx.ModelProto, head: onnx.GraphProto) -> onnx.ModelProto:
    graph = encoder.graph
    graph.node.extend(head.node)
    graph.initializer.extend(head.initializer)
    graph.input.extend(value for value in head.input if value.name != EMBEDDING)
    graph.output[0].CopyFrom(head.output[0])
    return encoder


def _traced(model: torch.nn.Module, example: Feed) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            model,
            tuple(map(torch.from_numpy, example.values())),
            input_names=list(example),
            output_names=[LOGITS],
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    exported = program.model_proto
    # The exporter can ignore the opset that it is asked for.
    if (opsets := {entry.domain: entry.version for entry in exported.opset_import}) != {"": OPSET}:
        raise GeoatError(f"PyTorch {torch.__version__} wrote the opsets {opsets}, not opset {OPSET}")
    backbone = _backbone_results(exported.graph)
    _protect_delicate_layers(exported.graph, backbone)
    _strip_metadata(exported.graph)
    # The quantiser would do this itself, under new names that escape the protection.
    editable = ONNXModel(exported)
    editable.replace_gemm_with_matmul()
    editable.remove_unused_constant()
    _name_the_encoders_weights(exported.graph, backbone)
    exported.ir_version = IR_VERSION
    return exported


def _scopes(node: onnx.NodeProto) -> str:
    return {entry.key: entry.value for entry in node.metadata_props}.get("pkg.torch.onnx.name_scopes", "")


def _backbone_results(graph: onnx.GraphProto) -> set[str]:
    results: set[str] = set()
    for node in graph.node:
        # Nodes that the optimiser made have no scope of their own.
        if "'backbone" in _scopes(node) if _scopes(node) else results.intersection(node.input):
            results.update(node.output)
    return results


def _protect_delicate_layers(graph: onnx.GraphProto, backbone: set[str]) -> None:
    """Mainly the head's, since context vectors differ by little more than FP16's rounding."""
    large = {tensor.name for tensor in graph.initializer if math.prod(tensor.dims) >= LARGE_LAYER}
    for node in graph.node:
        if SENSITIVE_LAYER in _scopes(node) if node.output[0] in backbone else large.isdisjoint(node.input):
            node.name = FULL_PRECISION + node.name


def _name_the_encoders_weights(graph: onnx.GraphProto, backbone: set[str]) -> None:
    # A Gemm has become a MatMul and an Add, and only the Add keeps its result's name.
    read = {
        name
        for node in graph.node
        if node.output[0].removesuffix("_MatMul") in backbone
        for name in node.input
    }
    weights = read & {tensor.name for tensor in graph.initializer}
    for value in (*graph.initializer, *graph.value_info):
        if value.name in weights:
            value.name = ENCODER + value.name
    for node in graph.node:
        node.input[:] = [ENCODER + name if name in weights else name for name in node.input]


def _strip_metadata(graph: onnx.GraphProto) -> None:
    """It holds stack traces, with this machine's paths."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")

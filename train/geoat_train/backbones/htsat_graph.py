"""CLAP as ONNX nodes, through the starter's hand-written encoder, with every band and neuron.

That graph computes what `Clap.forward` does. It runs quicker than a traced one, and needs no tracing.
"""

from collections.abc import Callable
from typing import TypeGuard

import numpy as np
import onnx
import onnxruntime

from geoat_edge.model.bundle import LOGMEL
from geoat_edge.model.quantise import FULL_PRECISION, quantise_products
from geoat_edge.model.starter import encoder
from geoat_edge.model.starter.graph import Graph
from geoat_train.backbones.htsat import Clap
from geoat_train.backbones.weights import renamed

EMBEDDING = "embedding"
_PUBLISHED_NAMES = {
    r"^patches": "patch_embed.proj",
    r"^patch_norm": "patch_embed.norm",
    r"^stages\.(\d+)\.merge": r"layers.\1.downsample",
    r"^stages\.(\d+)": r"layers.\1.blocks",
    r"position_bias": "attention.self.relative_position_bias_table",
    r"\.mix\.": ".attention.output.dense.",
    r"\.fc1\.": ".intermediate.dense.",
    r"\.fc2\.": ".output.dense.",
    r"^linear": "audio_projection.linear",
}


def has_graph(backbone: object) -> TypeGuard[Clap]:
    """Only CLAP in its published shape has, and without Early fusion's second channel."""
    return (
        isinstance(backbone, Clap)
        and backbone.patches.weight.shape == (96, 1, 4, 4)
        and (backbone.depths, backbone.heads, backbone.window) == ([2, 2, 6, 2], [4, 8, 16, 32], 8)
    )


def clap_graph(clap: Clap) -> onnx.ModelProto:
    """One window's log-mel in, its embedding out."""
    weights, frames, mels = _as_published(clap), clap.front_end.frames, clap.front_end.mels
    graph = Graph()
    with graph.shared():
        with graph.full_precision():
            # Before the bands' normalisation and not after it, which is the same: a frame's weights sum to 1.
            x = graph.op("Gather", graph.op("Squeeze", LOGMEL, [0]), clap.stretch.taps.view(-1, 4).cpu())
            x = graph.op("MatMul", clap.stretch.weights.transpose(1, 2).cpu(), x)
            x = graph.op("Reshape", x, [encoder.FRAMES, mels])
        merged = encoder.early_stages(graph, weights, x, mels)
        # TensorRT's compiler fails on this mean unless the tokens have a batch axis.
        tokens = graph.op("Reshape", encoder.last_stage(graph, weights, merged), [1, -1, encoder.WIDTH])
        pooled = graph.op("Reshape", graph.op("ReduceMean", tokens, [1]), [1, -1])
        direction = encoder.project(graph, weights, pooled)
        with graph.full_precision():
            graph.op("Mul", direction, clap.width**0.5, output=EMBEDDING)
    model = graph.model({LOGMEL: [1, frames, mels]}, {EMBEDDING: [1, clap.width]})
    # The input of the last patch merging has outliers. It is 1% of the work, and a quarter of INT8's error.
    merging = next(node for node in model.graph.node if merged in node.output)
    merging.name = FULL_PRECISION + merging.name
    return model


def int8_encoder(clap: Clap) -> Callable[[np.ndarray], np.ndarray]:
    """A log-mel in, its embedding out, on the caller's thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = clap_graph(clap)
    quantise_products(model.graph)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda logmel: session.run([EMBEDDING], {LOGMEL: logmel[None]})[0][0]


def _as_published(clap: Clap) -> dict[str, np.ndarray]:
    weights = renamed(clap.state_dict(), _PUBLISHED_NAMES)
    for name in [name for name in weights if ".qkv." in name]:
        for part, tensor in zip(("query", "key", "value"), weights.pop(name).chunk(3), strict=True):
            weights[name.replace("qkv", f"attention.self.{part}")] = tensor
    return {name: tensor.cpu().numpy() for name, tensor in weights.items() if tensor.is_floating_point()}

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime import quantization

from geoat_edge.model.quantise import FULL_PRECISION, to_int8
from geoat_edge.model.starter.graph import Graph


def test_products_are_quantised_exactly_as_onnx_runtime_does_it(tmp_path):
    random = np.random.default_rng(0)
    weights = random.normal(size=(4, 48, 48)) * 10.0 ** random.uniform(-4, 1, (4, 1, 48))
    weights[0, :, 3] = 0
    graph = Graph()
    one, other = (graph.op("MatMul", "x", weight) for weight in weights[:2])
    x = graph.op("MatMul", graph.op("MatMul", one, graph.op("Transpose", other)), one)
    with graph.full_precision():
        x = graph.op("MatMul", x, weights[2])
    graph.op("MatMul", x, weights[3], output="y")
    model = graph.model({"x": [5, 48]}, {"y": [5, 48]})
    onnx.save(model, tmp_path / "fp32.onnx")

    to_int8(tmp_path / "fp32.onnx", tmp_path / "ours.onnx")
    quantization.quantize_dynamic(
        tmp_path / "fp32.onnx",
        tmp_path / "theirs.onnx",
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        reduce_range=True,
        nodes_to_exclude=[node.name for node in model.graph.node if node.name.startswith(FULL_PRECISION)],
    )

    paths = tmp_path / "ours.onnx", tmp_path / "theirs.onnx"
    ours, theirs = (
        {tensor.name: numpy_helper.to_array(tensor).tobytes() for tensor in onnx.load(path).graph.initializer}
        for path in paths
    )
    assert ours == theirs  # so that a node keeps the encoder files that it has
    feed = {"x": random.normal(size=(5, 48)).astype(np.float32)}
    np.testing.assert_array_equal(*(onnxruntime.InferenceSession(path).run(None, feed)[0] for path in paths))

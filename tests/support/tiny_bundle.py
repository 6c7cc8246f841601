"""A real bundle around a hand-set linear model: it hears Low and High tones, and trams raise Low."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from geoat_edge.maps.osm_pairs import SquareRule
from geoat_edge.model.bundle import CONTEXT, LOGITS, LOGMEL, Description, KnownAnswer, finish_bundle
from geoat_edge.model.context import PairTable
from geoat_edge.model.logmel import FrontEnd, LogMel

LOW_HZ, HIGH_HZ = 300, 3000
FRONT_END = FrontEnd(
    sample_rate=16000,
    frame_length=256,
    fft_size=256,
    hop=1600,
    mels=8,
    mel_scale="htk",
    low_hz=50,
    high_hz=7000,
)


def tone(hz, seconds, rate=16000, amplitude=0.3):
    """A sine over a faint seeded noise floor, as a microphone would give."""
    time = np.arange(round(seconds * rate)) / rate
    noise = np.random.default_rng(0).normal(0, 1e-4, len(time))
    return (amplitude * np.sin(2 * np.pi * hz * time) + noise).astype(np.float32)


def make_tiny_bundle(folder, name="tiny"):
    folder.mkdir(parents=True, exist_ok=True)
    logmel = LogMel(FRONT_END, 8000)
    cases = np.stack([logmel(tone(hz, 10), 16000) for hz in (LOW_HZ, HIGH_HZ)])
    weights = np.eye(FRONT_END.mels, dtype=np.float32)[:, cases.mean(axis=1).argmax(axis=1)] / 10
    constants = {"time": np.array([1]), "weights": weights}
    graph = helper.make_graph(
        [
            helper.make_node("ReduceMean", [LOGMEL, "time"], ["spectrum"], keepdims=0),
            helper.make_node("Gemm", ["spectrum", "weights", CONTEXT], [LOGITS]),
        ],
        name,
        [
            helper.make_tensor_value_info(LOGMEL, TensorProto.FLOAT, [1, FRONT_END.frames, FRONT_END.mels]),
            helper.make_tensor_value_info(CONTEXT, TensorProto.FLOAT, [1, 2]),
        ],
        [helper.make_tensor_value_info(LOGITS, TensorProto.FLOAT, [1, 2])],
        [numpy_helper.from_array(value, key) for key, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    onnx.save(model, folder / "fp32.onnx")
    description = Description(
        name=name,
        labels=["Low", "High"],
        thresholds={"Low": 0.5, "High": 0.5},
        front_end=FRONT_END,
        bandwidth_hz=8000,
        square=SquareRule(),
        pooling="max",
        provenance={},
        metrics={},
    )
    table = PairTable(["railway=tram", "highway=residential"], [[1, 0], [0, 0]], [0, 0], "max")
    answer = KnownAnswer(cases, np.zeros((2, 2), np.float32), cases.mean(axis=1) @ weights)
    return finish_bundle(folder, description, table, answer)

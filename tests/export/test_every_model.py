"""Every backbone and fusion, at a tiny size."""

import itertools

import numpy as np
import onnx
import pytest

from geoat_edge.audio.sound_files import read_clip
from geoat_edge.model.cpu import CpuBackend
from geoat_edge.model.tagger import Tagger
from geoat_train.settings import BACKBONE_NAMES, FUSION_NAMES
from tests.support.tensorrt_checks import assert_tensorrt_10_3_has_its_operators, assert_tensorrt_builds

# gsc has no backbone, so once is enough.
MODELS = [
    pair for pair in itertools.product(BACKBONE_NAMES, FUSION_NAMES) if "gsc" not in pair or "ast" in pair
]
pytestmark = [pytest.mark.slow, pytest.mark.parametrize(("backbone", "fusion"), MODELS)]


def test_a_node_gives_the_trainers_scores_from_the_wav(exported, backbone, fusion):
    run, bundle = exported(backbone, fusion)
    clips = run.clips("test")
    expected = run.scores(clips)
    errors = {}
    for precision in bundle.precisions:
        tagger = Tagger(bundle, CpuBackend(bundle.graph(precision), precision))
        scores = [tagger.scores(*read_clip(clip.path), clip.pairs) for clip in clips]
        errors[precision] = np.abs(scores - expected).max()
    # A barely trained model gives all clips much the same scores, so 1e-4 alone would prove little.
    assert errors["fp32"] < min(1e-4, np.ptp(expected, axis=0).max() / 100)
    assert errors["fp16"] < 0.005
    assert errors["int8"] < 0.05


def test_tensorrt_10_3_has_every_operator(exported, backbone, fusion):
    _, bundle = exported(backbone, fusion)
    for precision in ("fp16", "fp32"):
        assert_tensorrt_10_3_has_its_operators(bundle.graph(precision))


def test_nvidias_builder_makes_an_engine_from_the_fp16_graph(exported, backbone, fusion):
    _, bundle = exported(backbone, fusion)
    assert_tensorrt_builds(bundle.graph("fp16"))


def test_the_precision_is_written_into_the_graph(exported, backbone, fusion):
    _, bundle = exported(backbone, fusion)
    types = {
        precision: {tensor.data_type for tensor in onnx.load(bundle.graph(precision)).graph.initializer}
        for precision in ("int8", "fp16")
    }
    lowered = fusion != "gsc"  # whose layers are all too small to gain
    assert (onnx.TensorProto.INT8 in types["int8"]) == lowered
    assert (onnx.TensorProto.FLOAT16 in types["fp16"]) == lowered

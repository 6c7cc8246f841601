import numpy as np
import pytest
import torch

from geoat_edge.model.bundle import CONTEXT, LOGMEL
from geoat_edge.model.cpu import CpuBackend
from geoat_edge.model.quantise import to_fp16
from geoat_export.graph import write_fp32
from geoat_export.lowering import write_with_gpu_rounding


class Squares(torch.nn.Module):
    def forward(self, logmel):
        return (logmel * logmel).amax(dim=1) / 1000


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = Squares()

    def forward(self, logmel, context):
        return self.backbone(logmel) + context


def feed(level):
    return {LOGMEL: np.full((1, 2, 2), level, np.float32), CONTEXT: np.full((1, 2), 1e-4, np.float32)}


@pytest.fixture(scope="module")
def as_on_a_gpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("squares")
    write_fp32(Model().eval(), feed(1), folder / "fp32.onnx")

    def logit(example_level, level):
        to_fp16(folder / "fp32.onnx", folder / "fp16.onnx", [feed(example_level)])
        write_with_gpu_rounding(folder / "fp16.onnx", folder / "rounded.onnx")
        return CpuBackend(folder / "rounded.onnx", "fp16").logits(
            *(array[0] for array in feed(level).values())
        )[0]

    return logit


@pytest.mark.slow
def test_the_comparison_sees_an_overflow_between_two_fp16_nodes(as_on_a_gpu):
    assert as_on_a_gpu(example_level=1, level=300) == np.inf


def test_fp32_is_kept_where_fp16_would_overflow(as_on_a_gpu):
    assert as_on_a_gpu(example_level=300, level=300) == pytest.approx(90, abs=0.001)


def test_the_context_keeps_digits_that_fp16_lacks(as_on_a_gpu):
    assert as_on_a_gpu(example_level=1, level=32) - np.float32(np.float16(1.024)) == pytest.approx(
        1e-4, rel=0.01
    )

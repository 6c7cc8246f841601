"""What the Torch-TensorRT route does before it needs a GPU."""

import importlib.util
import shutil

import numpy as np
import pytest
import torch

from geoat_edge.core.errors import InputError, ServiceError, UsageError
from geoat_edge.model.backend import TOLERANCE, known_answer_error
from geoat_edge.model.bundle import CONTEXT, LOGMEL, open_bundle
from geoat_export.comparison import EagerBackend
from geoat_export.torch_engine import Deployed, torch_compiler, trained_model
from geoat_train.settings import BACKBONE_NAMES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("backbone", BACKBONE_NAMES)
def test_the_fp16_program_has_the_graphs_interface_and_answer(exported, backbone):
    run, bundle = exported(backbone, "early")
    answer = bundle.known_answer()
    inputs = tuple(torch.from_numpy(cases[:1]) for cases in (answer.logmel, answer.context))
    program = torch.export.export(Deployed(run.model(), "fp16").eval(), inputs)
    backend = EagerBackend(program.module())
    assert program.graph_signature.user_inputs == (LOGMEL, CONTEXT)
    assert torch.float16 in {tensor.dtype for tensor in program.state_dict.values()}
    assert backend.logits(answer.logmel[0], answer.context[0]).dtype == np.float32
    assert known_answer_error(backend, answer) < TOLERANCE["fp16"]


def test_the_run_is_found_where_it_was_or_where_the_user_says(exported, tmp_path):
    run, bundle = exported("ast", "late")
    copy = open_bundle(shutil.copytree(bundle.folder, tmp_path / "copy"))
    for model in (trained_model(bundle, None), trained_model(copy, run.folder)):
        assert torch.equal(model.head.output.weight, run.model().head.output.weight)
    with pytest.raises(UsageError, match="--run"):
        trained_model(copy, None)


@pytest.mark.parametrize("other", [("ast", "early"), ("ast", "audio"), ("panns", "late")])
def test_another_run_is_refused(exported, train, other):
    with pytest.raises(InputError, match="is not the run"):
        trained_model(exported("ast", "late")[1], train(*other).folder)


def test_a_bundle_without_a_run_is_sent_to_the_onnx_route(tiny_model):
    with pytest.raises(UsageError, match="--via onnx"):
        trained_model(open_bundle(tiny_model), None)


@pytest.mark.skipif(
    bool(importlib.util.find_spec("torch_tensorrt")), reason="this machine has Torch-TensorRT"
)
def test_without_torch_tensorrt_the_user_is_told_to_install_it(exported, tmp_path):
    _, bundle = exported("ast", "late")
    with pytest.raises(ServiceError, match="install the torch-tensorrt"):
        torch_compiler(bundle, None)(bundle, "fp16", tmp_path / "timing")

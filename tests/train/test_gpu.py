"""Training on a real GPU: `pytest -m gpu`."""

import numpy as np
import pytest
import torch

from geoat_train.settings import BACKBONE_NAMES
from tests.support.processes import run_program
from tests.support.tiny_training import make_tiny_run

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU"),
]

MODELS = list(zip(BACKBONE_NAMES, ("early", "inter", "late", "audio"), strict=True))


def on_the_gpu(root, backbone, fusion, precision, **options):
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    run = make_tiny_run(root, backbone, fusion, accelerator="auto", mixed_precision=precision, **options)
    assert torch.cuda.max_memory_allocated() > held
    return run


@pytest.mark.parametrize("precision", ["auto", "fp16", "off"])
@pytest.mark.parametrize(("backbone", "fusion"), MODELS)
def test_fine_tuning_learns_and_its_run_scores_on_a_cpu(tmp_path, backbone, fusion, precision):
    run = on_the_gpu(tmp_path, backbone, fusion, precision, epochs=5)
    losses = [epoch["train_loss"] for epoch in run.metrics["history"]]
    assert losses[-1] < losses[0]
    assert np.isfinite(run.scores(run.clips("test"))).all()


@pytest.mark.parametrize("precision", ["auto", "fp16", "off"])
def test_a_frozen_run_exports(tmp_path, precision):
    run = on_the_gpu(tmp_path, "clap", "late", precision, frozen=True, epochs=15)
    assert run.metrics["test"]["macro_map"] > 0.6
    result = run_program("geoat-export", "bundle", run.folder, "--out", tmp_path / "bundle")
    assert result.returncode == 0, result.stderr

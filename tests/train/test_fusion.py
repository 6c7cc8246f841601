import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from geoat_train.attention import feature_attention
from geoat_train.backbones import load_pretrained
from geoat_train.data.clips import UNSURE
from geoat_train.fusion import GeoModel, LateHead
from geoat_train.loop import masked_loss
from geoat_train.settings import BACKBONE_NAMES
from tests.support.tiny_training import make_tiny_run, make_weights

pytestmark = pytest.mark.slow

GRID = [(backbone, fusion) for backbone in BACKBONE_NAMES for fusion in ("audio", "early", "inter", "late")]


@pytest.mark.parametrize(("backbone", "fusion"), [*GRID, ("clap", "gsc")])
def test_every_model_learns_and_reloads(root, tmp_path, monkeypatch, backbone, fusion):
    # CNN14's dropout would drown the loss of so narrow a model in noise.
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda values, *_: values)
    run = make_tiny_run(root, backbone, fusion, tmp_path, clips=20, batch_size=14, learning_rate=1e-3)
    losses = [epoch["train_loss"] for epoch in run.metrics["history"]]
    assert losses[-1] < losses[0]
    clips = run.clips("validation")
    targets = torch.tensor([[label in clip.labels for label in run.config.labels] for clip in clips])
    loss = masked_loss(torch.from_numpy(run.scores(clips)).logit(), targets.float()).item()
    best = run.metrics["history"][run.metrics["best_epoch"] - 1]
    assert loss == pytest.approx(best["validation_loss"], abs=1e-4)


@pytest.mark.parametrize("name", BACKBONE_NAMES)
def test_early_fusion_starts_as_audio_only_and_can_learn_the_place(root, name):
    models = {}
    for fusion in ("audio", "early"):
        backbone, _ = load_pretrained(name, str(make_weights(root / f"{name}-tiny", name)))
        torch.manual_seed(0)
        models[fusion] = GeoModel(fusion, backbone, backbone.width, 32, 3).eval()
    logmel = torch.randn(2, backbone.front_end.frames, backbone.front_end.mels) * 10 - 20
    context = torch.randn(2, 32)
    early = models["early"](logmel, context)
    assert torch.allclose(early, models["audio"](logmel, context), atol=1e-6) == (name != "ast")
    early.sum().backward()
    torch.optim.SGD(models["early"].parameters(), 0.1).step()
    assert not torch.equal(models["early"](logmel, context), models["early"](logmel, context.flip(0)))


def test_lambda_starts_at_softplus_of_zero_and_stays_non_negative():
    head = LateHead(4, 4, 3)
    assert head.place_weight.tolist() == pytest.approx([math.log(2)] * 3)
    head.place_weight.sum().backward()
    torch.optim.SGD([head.raw_weight], 40).step()
    assert (head.raw_weight < -10).all() and (head.place_weight >= 0).all()
    fused, heard, expected = head.branches(torch.randn(2, 4), torch.randn(2, 4))
    assert torch.equal(fused, heard + head.place_weight * expected)


@given(st.integers(0, 999), st.integers(1, 200), st.sampled_from([0, 0.01, 1, 2, 3, 30]), st.floats(-3, 3))
def test_attention_and_its_gradient_are_the_paper_s(seed, width, spread, centre):
    values = np.random.default_rng(seed).normal(centre, spread, (2, 3, width))
    exact, quick = (
        torch.tensor(values, dtype=kind, requires_grad=True) for kind in (torch.double, torch.float)
    )
    query, key = exact[0, :, :, None], exact[1, :, :, None]
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, key, scale=width**-0.5)[..., 0]
    found = feature_attention(*quick)
    (expected.sum() + found.sum()).backward()
    assert (found - expected).abs().max() <= 1e-4 * (1 + expected.abs().max())
    assert (quick.grad - exact.grad).abs().max() <= 1e-3 * (1 + exact.grad.abs().max())


def test_unsure_cells_add_no_loss():
    logits = torch.tensor([[0.0, 9.0]], requires_grad=True)
    loss = masked_loss(logits, torch.tensor([[1.0, UNSURE]]))
    loss.backward()
    assert loss.item() == pytest.approx(math.log(2)) and logits.grad[0, 1] == 0

"""Fitting the head, at a tiny size."""

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.model.bundle import LOGMEL
from geoat_edge.model.cpu import CpuBackend
from geoat_edge.model.logmel import LogMel
from geoat_edge.model.starter.build import build_starter
from geoat_edge.model.starter.encoder import early_stages
from geoat_edge.model.starter.graph import Graph
from geoat_edge.model.starter.head import ARRAYS, FOLDER, NOTES, Head, classify
from geoat_edge.model.starter.hearing import BANDWIDTH_HZ, FRONT_END, HEARD_MELS, level_out
from geoat_edge.model.starter.pruning import pruned
from geoat_edge.model.starter.weights import under
from geoat_train.starter.clips import RATE, Clip, credits, open_rows
from geoat_train.starter.fit import fit_head
from geoat_train.starter.network import Network
from geoat_train.starter.scenes import LENGTH, Mixer
from geoat_train.starter.text import unit
from tests.support.shared import shared

TIME = np.arange(3 * RATE, dtype=np.float32) / RATE
CLIPS = [
    Clip(np.sin(2 * np.pi * 900 * TIME + 400 * np.sin(3 * TIME)), ("Siren",), ("Car",), "a"),
    Clip(np.sin(2 * np.pi * 500 * TIME) * np.exp(-2 * TIME), ("Bell",), (), "b"),
    Clip(np.sin(2 * np.pi * 2000 * TIME[:2000]), (), (), "c"),
]


@given(st.integers(0, 10**6))
def test_a_scene_is_one_repeatable_window(number):
    samples, chosen = Mixer(CLIPS).scene(number)
    assert samples.shape == (LENGTH,) and np.isfinite(samples).all() and samples.any()
    assert len(set(chosen)) == len(chosen)
    np.testing.assert_array_equal(samples, Mixer(CLIPS).scene(number)[0])


def test_the_node_computes_what_was_fitted(weights):
    torch.manual_seed(0)
    shipped = Head.load()
    cuts = under(shipped.arrays, "cuts.")
    texts = unit(np.random.default_rng(0).normal(size=(9, 512)).astype(np.float32))
    network = Network(pruned(weights, cuts), texts[:4], texts[4:], torch.float32).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter += 0.01 * torch.randn_like(parameter)

    graph = Graph()
    early = early_stages(graph, pruned(weights, cuts), level_out(graph, LOGMEL)[0], HEARD_MELS)
    logits = classify(graph, weights, Head({}, {}, shipped.arrays | network.arrays()), LOGMEL)
    frames = LogMel(FRONT_END, BANDWIDTH_HZ)(CLIPS[0].samples, RATE)[None]
    model = graph.model({LOGMEL: list(frames.shape)}, {early: None, logits: None})
    tokens, computed = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {LOGMEL: frames})
    np.testing.assert_allclose(computed, network.logits(network.embed(torch.tensor(tokens)[None])), atol=1e-3)


def test_a_fitted_head_becomes_a_bundle_that_hears_its_clips(weights, tmp_path):
    fit_head(weights, CLIPS, scenes=24, steps=2).save(tmp_path)
    bundle = build_starter(weights, Head.load(tmp_path), tmp_path / "bundle", ["fp32"])
    backend, logmel = CpuBackend(bundle.graph("fp32"), "fp32"), LogMel(FRONT_END, BANDWIDTH_HZ)
    siren, bell = (
        backend.logits(logmel(clip.samples, RATE), bundle.pair_table().unknown) for clip in CLIPS[:2]
    )
    lead = dict(zip(bundle.manifest.labels, siren - bell, strict=True))
    assert lead["Siren"] > 0 > lead["Bell"]


def test_only_open_fit_clips_are_used_and_their_recordists_credited():
    rows = open_rows(shared("sounds/clips.tsv"))
    assert {(row["split"], row["open"]) for row in rows} == {("fit", "yes")}
    assert credits(rows) == (FOLDER / "credits.tsv").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", [ARRAYS, NOTES])
def test_the_shipped_files_are_small(name):
    assert (FOLDER / name).stat().st_size < 5_000_000

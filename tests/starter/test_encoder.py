"""The front end and the encoder, against transformers' own."""

import numpy as np
import onnxruntime
import pytest
import soxr
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.model.logmel import LogMel
from geoat_edge.model.starter.encoder import BLOCKS, FRAMES, early_stages, last_stage, project
from geoat_edge.model.starter.graph import Graph
from geoat_edge.model.starter.hearing import BANDWIDTH_HZ, FRONT_END, HEARD_MELS
from geoat_edge.model.starter.pruning import pruned
from geoat_edge.model.starter.weights import REPOSITORY, REVISION

TIME = np.arange(480_000) / 48000
SOUND = 0.1 * np.sin(2 * np.pi * 300 * TIME**2) * (TIME % 1 < 0.6) + np.random.default_rng(0).normal(
    0, 0.01, 480_000
)


def embedding(weights, frames):
    graph = Graph()
    tokens = last_stage(graph, weights, early_stages(graph, weights, "frames", frames.shape[1]))
    output = project(graph, weights, graph.op("ReduceMean", tokens, [0]))
    model = graph.model({"frames": list(frames.shape)}, {output: [1, 512]})
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"frames": frames})[0][0]


@pytest.fixture(scope="module")
def frames():
    return np.resize(LogMel(FRONT_END)(SOUND, 48000), (FRAMES, FRONT_END.mels))


def test_the_front_end_is_that_of_transformers():
    extractor = transformers.ClapFeatureExtractor.from_pretrained(REPOSITORY, revision=REVISION)
    expected = extractor(SOUND, sampling_rate=48000, return_tensors="np").input_features[0, 0]
    np.testing.assert_allclose(LogMel(FRONT_END)(SOUND, 48000), expected, atol=0.01)


@pytest.mark.parametrize("rate", [16000, 44100, 48000])
def test_the_heard_bands_are_the_same_at_any_rate(rate):
    limited = LogMel(FRONT_END, BANDWIDTH_HZ)(soxr.resample(SOUND, 48000, rate), rate)
    difference = limited - LogMel(FRONT_END)(SOUND, 48000)
    assert np.abs(difference[2:-2, :HEARD_MELS]).max() < 0.1


@given(st.integers(1, 200_000), st.sampled_from([8000, 11025, 16000, 22050]))
def test_any_length_fills_one_window(length, rate):
    frames = LogMel(FRONT_END, BANDWIDTH_HZ)(SOUND[:length], rate)
    assert frames.shape == (FRONT_END.frames, FRONT_END.mels) and frames.dtype == np.float32
    assert np.isfinite(frames).all()


@pytest.mark.slow
def test_the_encoder_is_that_of_transformers(weights, frames):
    model = transformers.ClapModel.from_pretrained(REPOSITORY, revision=REVISION)
    with torch.no_grad():
        expected = model.get_audio_features(
            torch.tensor(frames).expand(1, 4, -1, -1), torch.tensor([[False]])
        )
    np.testing.assert_allclose(embedding(weights, frames), expected.pooler_output[0], atol=1e-4)


@pytest.mark.slow
def test_leaving_out_the_upper_bands_keeps_the_meaning(weights, frames):
    assert embedding(weights, frames[:, :HEARD_MELS].copy()) @ embedding(weights, frames) > 0.8


@pytest.mark.slow
def test_pruning_a_constant_neuron_changes_nothing(weights, frames):
    constant, cuts = dict(weights), {}
    for block in BLOCKS:
        for part, value in (("weight", 0), ("bias", 1)):
            name = f"{block}intermediate.dense.{part}"
            constant[name] = weights[name].copy()
            constant[name][[3, 7]] = value
        cuts |= {f"{block}neurons": np.array([3, 7]), f"{block}means": np.full(2, 0.841345)}  # GELU of 1
    np.testing.assert_allclose(
        embedding(pruned(constant, cuts), frames), embedding(constant, frames), atol=1e-4
    )

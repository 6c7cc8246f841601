"""Fitting the starter, at a tiny size."""

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.core.errors import InputError
from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_edge.model.bundle import LOGMEL
from geoat_edge.model.cpu import CpuBackend, load_cpu_backend
from geoat_edge.model.logmel import LogMel
from geoat_edge.model.starter.adapters import Adapters, span_means
from geoat_edge.model.starter.build import build_starter
from geoat_edge.model.starter.encoder import early_stages
from geoat_edge.model.starter.graph import Graph
from geoat_edge.model.starter.head import Head, classify
from geoat_edge.model.starter.hearing import BANDWIDTH_HZ, FRONT_END, HEARD_MELS, level_out
from geoat_edge.model.starter.light.encoder import Light, token_means
from geoat_edge.model.starter.weights import FOLDER
from geoat_edge.model.tagger import Tagger
from geoat_train.data.clips import UNSURE
from geoat_train.starter.acoustics import LENGTH
from geoat_train.starter.calibration import FALSE_TAG_SHARE, false_tag_limits, street_shifts
from geoat_train.starter.fit import fit
from geoat_train.starter.fit_head import Examples
from geoat_train.starter.light_network import LightNetwork
from geoat_train.starter.machines import machine_sounds
from geoat_train.starter.muon import Muon
from geoat_train.starter.network import features_of
from geoat_train.starter.open_data import credits, fit_rows
from geoat_train.starter.scenes import mixed_scenes, odd_scenes, quiet_scenes, street_scenes
from geoat_train.starter.scorer import Prompts, Scorer
from geoat_train.starter.sounds import COLUMNS, RATE, read_sounds, targets
from tests.support.shared import shared

TIME = np.arange(3 * RATE, dtype=np.float32) / RATE
SIREN = 0.5 * np.sin(2 * np.pi * 900 * TIME + 400 * np.sin(3 * TIME))
BELL = 0.5 * np.sin(2 * np.pi * 500 * TIME) * np.exp(-2 * TIME)
EVERY_LABEL = np.ones(len(BUILT_IN_LABELS), bool)


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    roar = np.random.default_rng(0).normal(0, 0.05, LENGTH)
    for name, samples in {"siren": SIREN, "bell": BELL, "blip": SIREN[:2000], "roar": roar}.items():
        soundfile.write(folder / f"{name}.wav", samples, RATE)
    rows = [f"siren.wav,Siren,Car,{site}\nbell.wav,bell,,{site}\n" for site in "abc"]
    (folder / "sounds.csv").write_text("file,labels,unsure,site\nblip.wav,,,\n" + "".join(rows))
    (folder / "streets.csv").write_text(
        "file,labels,site\nroar.wav,engine;human-voice;non-machinery-impact,x\nroar.wav,,y\nroar.wav,Car,y\n"
    )
    return folder


@pytest.fixture(scope="module")
def makers(sets):
    sounds, streets = read_sounds(sets / "sounds.csv"), read_sounds(sets / "streets.csv", True)
    return quiet_scenes(sounds), mixed_scenes(sounds, streets), street_scenes(sounds, streets)


def marks(sound):
    return dict(zip(COLUMNS, targets(sound.labels, sound.unsure), strict=True))


def test_sonycs_classes_say_only_what_they_know(sets):
    busy, empty, car = map(marks, read_sounds(sets / "streets.csv", partly_labelled=True))
    assert busy["Road traffic"] == busy["human-voice"] == car["Road traffic"] == 1
    assert busy["Bus"] == busy["Speech"] == empty["Bird sounds"] == empty["Dog"] == UNSURE
    assert empty["Bus"] == empty["Speech"] == empty["Boat"] == car["Bus"] == 0


def test_a_missing_clip_is_named_before_any_work(tmp_path):
    (tmp_path / "a.csv").write_text("file,labels\nabsent.wav,Dog\n")
    with pytest.raises(InputError, match=r"absent\.wav"):
        read_sounds(tmp_path / "a.csv")


@pytest.mark.slow
@given(st.integers(0, 10**6), st.integers(0, 2))
def test_a_scene_is_repeatable_and_holds_its_labels(makers, number, kind):
    scene = makers[kind](number)
    assert 0 < len(scene.samples) <= LENGTH and np.isfinite(scene.samples).all()
    assert bool(scene.present & {"Siren", "Bell"}) == any(scene.sounds)
    np.testing.assert_array_equal(scene.samples, makers[kind](number).samples)


@pytest.mark.slow
@given(st.integers(0, 10**6))
def test_an_odd_scene_is_repeatable_and_claims_no_label(sets, number):
    maker = odd_scenes(read_sounds(sets / "sounds.csv"), read_sounds(sets / "streets.csv", True))
    scene = maker(number)
    assert np.isfinite(scene.samples).all() and (scene.targets == UNSURE).all()
    np.testing.assert_array_equal(scene.samples, maker(number).samples)


def test_every_machine_makes_a_sound():
    assert all(np.isfinite(samples).all() and samples.std() > 0.01 for samples, *_ in machine_sounds(2))


def test_a_site_is_left_out_also_as_a_floor(makers):
    sites = np.array([makers[2](number).site for number in range(12)])
    rest = Examples(None, None, None, sites, np.arange(12), recordings=3).without(["x"])
    assert list(rest.recorded) == [1, 2] and list(rest.used) == [n for n in range(12) if n % 3]


def test_real_clips_shift_their_own_classes_alone():
    rows = np.array([targets(["human-voice"], ["Speech", "Laughter"])] * 40 + [targets([], [])] * 40)
    shifts = street_shifts(np.full((80, len(BUILT_IN_LABELS)), -2.0), rows, EVERY_LABEL)
    moved = {label: shift for label, shift in zip(BUILT_IN_LABELS, shifts, strict=True) if shift}
    assert moved == pytest.approx(dict.fromkeys(["Speech", "Shout or scream", "Laughter"], 1.9), abs=0.1)


def test_a_class_without_sounds_is_seldom_tagged_falsely():
    logits = np.random.default_rng(0).normal(0, 2, (2000, len(BUILT_IN_LABELS)))
    fitted = np.array(BUILT_IN_LABELS) != "Boat"
    limits = false_tag_limits(logits, np.array([targets([], [])] * 2000), fitted)
    assert ((logits + limits)[:, ~fitted] > 0).mean() == pytest.approx(FALSE_TAG_SHARE, abs=1e-3)
    assert limits[BUILT_IN_LABELS.index("Dog")] == np.inf


@pytest.mark.slow
def test_the_node_computes_what_was_fitted(weights, monkeypatch):
    monkeypatch.setattr("geoat_train.starter.network.quickest_dtype", lambda: torch.float32)
    torch.manual_seed(0)
    adapters, shipped = Adapters.load(), Head.load().arrays
    prompts, fitted = (
        Prompts(shipped["prompts"], shipped["members"]),
        np.arange(len(BUILT_IN_LABELS)) % 2 == 0,
    )
    scorer = Scorer(len(shipped["weights"])).requires_grad_(False)
    for parameter in scorer.parameters():
        parameter += 0.02 * torch.randn_like(parameter)
    head = Head({str(label): 0.5 for label in range(len(fitted))}, {}, scorer.arrays(prompts, fitted))

    graph = Graph()
    early = early_stages(graph, adapters.prune(weights), level_out(graph, LOGMEL)[0], HEARD_MELS)
    logits = classify(graph, head, *adapters.span_features(graph, weights, LOGMEL))
    frames = LogMel(FRONT_END, BANDWIDTH_HZ)(SIREN, RATE)[None]
    model = graph.model({LOGMEL: list(frames.shape)}, {early: None, logits: None})
    tokens, computed = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {LOGMEL: frames})
    features = features_of(weights, adapters, tokens[None]).float()
    np.testing.assert_allclose(
        computed, np.where(fitted, *scorer(features, prompts.matches(features))), atol=0.01
    )


@pytest.mark.slow
def test_a_fit_becomes_a_bundle_that_hears_its_sounds(weights, sets, tmp_path, monkeypatch):
    monkeypatch.setattr("geoat_train.starter.fit_adapters._SCENES_FOR_CUTS", 4)
    monkeypatch.setattr("geoat_train.starter.fit_adapters._EPOCHS", 2)
    monkeypatch.setattr("geoat_train.starter.fit_head._BATCH", 16)
    fit(tmp_path, [sets / "sounds.csv"], None, [sets / "streets.csv"], True, 24, tmp_path / "cache")
    head = Head.load(tmp_path)
    assert head.provenance["street_clips"] == 3 and "Siren" not in head.provenance["from_text_alone"]
    bundle = build_starter(weights, Adapters.load(tmp_path), head, tmp_path / "bundle", ["fp32"])
    backend, logmel = CpuBackend(bundle.graph("fp32"), "fp32"), LogMel(FRONT_END, BANDWIDTH_HZ)
    siren, bell = (
        backend.logits(logmel(sound, RATE), bundle.pair_table().unknown) for sound in (SIREN, BELL)
    )
    lead = dict(zip(bundle.manifest.labels, siren - bell, strict=True))
    assert lead["Siren"] > 0 > lead["Bell"]


def test_the_node_computes_the_light_model_that_was_fitted():
    torch.manual_seed(0)
    network = LightNetwork(torch.float32).requires_grad_(False)
    for parameter in network.parameters():
        parameter += 0.02 * torch.randn_like(parameter)
    graph = Graph()
    outputs = Light.levelled(graph, LOGMEL)[0], network.as_encoder().span_features(graph, {}, LOGMEL)[0]
    frames = LogMel(Light.front_end, Light.bandwidth_hz)(SIREN + BELL, RATE)[None]
    model = graph.model({LOGMEL: list(frames.shape)}, dict.fromkeys(outputs))
    levelled, computed = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {LOGMEL: frames})
    np.testing.assert_allclose(computed, network(torch.tensor(levelled[None]))[0][0], atol=1e-4)


@pytest.mark.parametrize("shape", [(12, 40), (40, 12)])
def test_our_muon_steps_as_pytorchs(shape):
    torch.manual_seed(0)
    ours, theirs = (torch.ones(shape, requires_grad=True) for _ in range(2))
    optimisers = (
        Muon([ours], 0.1, 0.2, torch.bfloat16),
        torch.optim.Muon([theirs], 0.1, 0.2, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape)
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours, theirs)


def test_both_models_spans_cover_the_same_times():
    starters = span_means().reshape(-1, 4, 2, 8).sum(axis=2).reshape(-1, 32)
    np.testing.assert_allclose(token_means().reshape(-1, 3, 32).sum(axis=1), starters)


@pytest.mark.slow
def test_a_light_fit_becomes_a_bundle_that_hears_its_sounds(sets, tmp_path, monkeypatch):
    shipped = Head.load().arrays
    monkeypatch.setattr(Prompts, "encode", lambda: Prompts(shipped["prompts"], shipped["members"]))
    monkeypatch.setattr("geoat_train.starter.fit_light._EPOCHS", 3)
    monkeypatch.setattr("geoat_train.starter.fit_light._AT_ONCE", 12)
    monkeypatch.setattr("geoat_train.starter.fit_head._BATCH", 16)
    fit(tmp_path, [sets / "sounds.csv"], None, None, True, 24, tmp_path / "cache", light=True)
    bundle = build_starter({}, Light.load(tmp_path), Head.load(tmp_path), tmp_path / "bundle", ["int8"])
    tagger = Tagger(bundle, load_cpu_backend(bundle))
    lead = dict(
        zip(bundle.manifest.labels, tagger.scores(SIREN, RATE) - tagger.scores(BELL, RATE), strict=True)
    )
    assert lead["Siren"] > 0 > lead["Bell"]


def test_only_open_fit_clips_are_used_and_their_recordists_credited():
    sounds, streets = fit_rows(shared("streets").parent)
    assert {(row["split"], row["open"]) for row in sounds} == {("fit", "yes")}
    assert {row["set"] for row in streets} == {"sonyc", "kerb", "ambience", "places"}
    assert credits(sounds, streets) == (FOLDER / "credits.tsv").read_text(encoding="utf-8")


def test_the_shipped_files_are_small():
    assert max(path.stat().st_size for path in FOLDER.rglob("*")) < 5_000_000

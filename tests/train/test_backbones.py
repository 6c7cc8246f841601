"""Each backbone against its public implementation, from the waveform on."""

import importlib
import importlib.util
import os
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from geoat_edge.core.errors import InputError
from geoat_edge.model.logmel import LogMel
from geoat_train.backbones import load_pretrained
from geoat_train.backbones.cnn14 import PANNS_FILE
from geoat_train.backbones.weights import read_weights
from geoat_train.text import bert_rows, pair_text
from geoat_train.zero_shot import AstPooler, clap_texts, msclap_texts
from tests.support.tiny_training import make_ast, make_bert, make_clap, make_tokenizer, make_weights

pytestmark = pytest.mark.slow

PROMPTS = ["a tram", "birds in a park"]


@pytest.fixture(autouse=True)
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def reference(monkeypatch, name):
    """A module of a public package, without running the packages above it: one downloads on import."""
    parts = name.split(".")
    if not (spec := importlib.util.find_spec(parts[0])):
        pytest.skip(f"needs {parts[0]}; install it with --no-deps")
    for depth in range(1, len(parts)):
        package = types.ModuleType(".".join(parts[:depth]))
        package.__path__ = [str(Path(spec.submodule_search_locations[0], *parts[1:depth]))]
        monkeypatch.setitem(sys.modules, package.__name__, package)
    return importlib.import_module(name)


def waveform(rate):
    time = np.arange(10 * rate) / rate
    sweep = 0.2 * np.sin(2 * np.pi * (200 + 300 * time) * time) * (np.sin(3 * time) > 0)
    return (sweep + np.random.default_rng(0).normal(0, 0.01, len(time))).astype(np.float32)


def unsettled(model):
    """Norms and position tables start as ones and zeros, which would hide a mix-up among them."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and tensor.numel() > 1 and tensor.min() == tensor.max():
            tensor += 0.2 * (torch.rand_like(tensor) if "var" in name else torch.randn_like(tensor))
    return model.eval()


def ours(name, source, wrap=lambda backbone: backbone):
    backbone, _ = load_pretrained(name, str(source))
    rate = backbone.front_end.sample_rate
    return wrap(backbone)(torch.from_numpy(LogMel(backbone.front_end)(waveform(rate), rate))[None])


def assert_same(found, expected):
    assert expected.std() > 0.01
    assert (found - expected).abs().max() < 1e-4 * expected.abs().max()


def test_cnn14_matches_panns_inference(tmp_path, monkeypatch):
    models = reference(monkeypatch, "panns_inference.models")
    theirs = unsettled(models.Cnn14(32000, 1024, 320, 64, 50, 14000, 527))
    sampler = {"indexes": np.arange(5), "pointer": np.int64(3)}
    saved = {"iteration": 1, "model": theirs.state_dict(), "sampler": sampler}
    torch.save(saved, tmp_path / PANNS_FILE, _use_new_zipfile_serialization=False)  # as published
    expected = theirs(torch.from_numpy(waveform(32000))[None])["embedding"]
    assert_same(ours("panns", tmp_path / PANNS_FILE), expected)


def test_msclap_matches_msclap(tmp_path, monkeypatch, root):
    bert = str(make_bert(root / "bert-tiny"))
    clap = reference(monkeypatch, "msclap.models.clap")
    theirs = unsettled(clap.CLAP("Cnn14", 44100, 1024, 320, 64, 50, 14000, 527, 2048, bert, 32, 1024))
    torch.save({"model": theirs.state_dict()}, tmp_path / "CLAP_weights_2022.pth")
    assert_same(ours("msclap", tmp_path), theirs.audio_encoder(torch.from_numpy(waveform(44100))[None])[0])
    tokens = make_tokenizer()(PROMPTS, padding="max_length", max_length=100, return_tensors="pt")
    assert_same(msclap_texts(PROMPTS, str(tmp_path), bert), theirs.caption_encoder(tokens))


@pytest.mark.filterwarnings("ignore:At least one mel filter")
def test_ast_matches_transformers(tmp_path):
    config = make_ast().config
    config.frequency_stride = config.time_stride = 10  # the published overlap of patches
    theirs = unsettled(transformers.ASTForAudioClassification(config))
    theirs.save_pretrained(tmp_path)
    features = transformers.ASTFeatureExtractor()(waveform(16000), sampling_rate=16000, return_tensors="pt")
    expected = theirs.audio_spectrogram_transformer(**features)
    assert_same(ours("ast", tmp_path), expected.last_hidden_state[:, 0])
    assert_same(ours("ast", tmp_path, AstPooler), expected.pooler_output)


def test_clap_matches_transformers(tmp_path):
    theirs = unsettled(make_clap(tiny=False))
    theirs.save_pretrained(tmp_path)
    make_tokenizer().save_pretrained(tmp_path)
    extractor = transformers.ClapFeatureExtractor(frequency_min=50, frequency_max=14000)
    features = extractor(waveform(48000), sampling_rate=48000, return_tensors="pt")["input_features"]
    tokens = make_tokenizer()(PROMPTS, padding=True, return_tensors="pt", return_token_type_ids=False)
    expected = theirs(input_features=features.float(), is_longer=torch.tensor([[False]]), **tokens)
    unit = torch.nn.functional.normalize
    assert_same(unit(ours("clap", tmp_path)), expected.audio_embeds)
    assert_same(unit(clap_texts(PROMPTS, str(tmp_path))), expected.text_embeds)


@pytest.mark.parametrize("as_zip", [True, False])
def test_pickled_code_is_not_run(tmp_path, as_zip):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Code()}, tmp_path / PANNS_FILE, _use_new_zipfile_serialization=as_zip)
    with pytest.raises(InputError, match="pickled code is never run"):
        load_pretrained("panns", str(tmp_path))
    assert not (tmp_path / "ran").exists()


def test_missing_weights_are_an_error(tmp_path, monkeypatch, root):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(InputError, match=r"download Cnn14.*--weights"):
        load_pretrained("panns")
    with pytest.raises(InputError, match=r"it has no config\.json"):
        load_pretrained("ast", str(tmp_path))
    weights = read_weights(make_weights(root / "panns-tiny", "panns") / PANNS_FILE)
    del weights["conv_block3.bn2.bias"]
    torch.save({"model": weights}, tmp_path / PANNS_FILE)
    with pytest.raises(InputError, match="1 tensors are missing"):
        load_pretrained("panns", str(tmp_path))


@pytest.mark.parametrize(("backbone", "other"), [("ast", "clap"), ("clap", "ast"), ("panns", "ast")])
def test_another_model_s_weights_are_refused(root, backbone, other):
    folder = make_weights(root / f"{other}-tiny", other)
    with pytest.raises(InputError, match=f"does not hold weights for {backbone}"):
        load_pretrained(backbone, str(folder / "model.safetensors" if backbone == "panns" else folder))


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b"PK\x03\x04cut short"])
def test_a_broken_download_is_named(tmp_path, content):
    (tmp_path / PANNS_FILE).write_bytes(content)
    with pytest.raises(InputError, match="Cnn14_mAP"):
        load_pretrained("panns", str(tmp_path))


def test_a_tag_s_row_is_the_same_in_any_company(root, tmp_path):
    bert = str(make_bert(root / "bert-tiny"))
    pairs = [f"name={'ab ' * (number % 7)}{number}" for number in range(600)]
    rows = bert_rows(pairs, bert, tmp_path)
    model = transformers.BertModel.from_pretrained(bert).eval()
    tokens = make_tokenizer()(list(map(pair_text, pairs)), padding=True, return_tensors="pt")
    assert_same(torch.from_numpy(rows), model(**tokens).last_hidden_state[:, 0])

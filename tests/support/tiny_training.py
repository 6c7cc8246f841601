"""Backbones and a BERT with random weights in their published formats, tones as data, and trained runs."""

import json
import string
from itertools import pairwise

import numpy as np
import soundfile
import torch

from geoat_train.backbones.cnn14 import MSCLAP_FILE, PANNS_FILE, Cnn14, MsClap
from geoat_train.backbones.weights import renamed
from geoat_train.data.atbench import poi_text
from geoat_train.data.loading import load_dataset
from geoat_train.data.splits import make_split
from geoat_train.encoders import Encoders
from geoat_train.fitting import Fitter
from geoat_train.run import load_run
from geoat_train.settings import TrainingSettings
from geoat_train.text import quiet_transformers

TONES = {"Tram": 300, "Speech": 1000, "Bird sounds": 3500}
HINTS = {"Tram": "railway=tram", "Speech": "amenity=cafe", "Bird sounds": "landuse=forest"}
OTHER_PAIRS = ["highway=residential", "highway=service", "building=house", "amenity=parking", "natural=water"]


def make_weights(folder, backbone, tiny=True):
    """A folder for `--weights`. With `tiny=False`, the backbone has its published size."""
    if folder.exists():
        return folder
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    if backbone in ("panns", "msclap"):
        _save_cnn14(folder, backbone, tiny)
    elif backbone == "ast":
        make_ast(tiny).save_pretrained(folder)
    else:
        make_clap(tiny).save_pretrained(folder)
        make_tokenizer().save_pretrained(folder)
    return folder


def make_ast(tiny=True):
    transformers = quiet_transformers()
    small = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    config = small | {"frequency_stride": 16, "time_stride": 100, "initializer_range": 0.1} if tiny else {}
    return transformers.ASTForAudioClassification(transformers.ASTConfig(num_labels=527, **config))


def make_clap(tiny=True):
    transformers = quiet_transformers()
    audio = {
        "patch_embeds_hidden_size": 16,
        "hidden_size": 32,
        "depths": [2, 1],
        "num_attention_heads": [2, 2],
    }
    audio |= {"patch_size": 16, "patch_stride": [16, 16], "window_size": 4}
    text = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ClapConfig(
        audio_config={"enable_fusion": True, **(audio if tiny else {})},
        text_config=text | {"vocab_size": 200},
        projection_dim=24 if tiny else 512,
    )
    model = transformers.ClapModel(config)
    for module in model.audio_model.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
            module.reset_parameters()
    _expect_decibels(model.audio_model.audio_encoder.batch_norm)
    return model


def _expect_decibels(norm):
    norm.running_mean.fill_(-40)
    norm.running_var.fill_(400)


def _save_cnn14(folder, backbone, tiny):
    channels, hidden, width = (
        ([2, 4, 8, 8, 16, 16], 40, 24) if tiny else ([64 * 2**n for n in range(6)], 2048, 1024)
    )
    model = Cnn14(channels, hidden) if backbone == "panns" else MsClap(channels, hidden, width)
    _expect_decibels(model.bn0)
    for module in model.blocks.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    model.fc_audioset = torch.nn.Linear(hidden, 527)
    rules = {rf"^blocks\.{ours}": f"conv_block{theirs}" for ours, theirs in pairwise(range(7))}
    if backbone == "msclap":
        rules |= {r"^(?!projection)": "base.", "^": "audio_encoder."}
    torch.save(
        {"model": renamed(model.state_dict(), rules)},
        folder / (PANNS_FILE if backbone == "panns" else MSCLAP_FILE),
    )


def make_tokenizer():
    characters = string.ascii_lowercase + string.digits + '"_-'
    vocabulary = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *characters,
        *(f"##{char}" for char in characters),
    ]
    return quiet_transformers().BertTokenizer(vocab={token: index for index, token in enumerate(vocabulary)})


def make_bert(folder, width=32):
    """A folder for `--bert`. A width of 768 gives the published size to everything after it."""
    if not folder.exists():
        transformers = quiet_transformers()
        torch.manual_seed(0)
        config = transformers.BertConfig(
            vocab_size=100, hidden_size=width, num_hidden_layers=1, num_attention_heads=2,
            intermediate_size=32, initializer_range=width**-0.5,
        )  # fmt: skip
        transformers.BertModel(config).save_pretrained(folder)
        make_tokenizer().save_pretrained(folder)
    return folder


def make_tone_data(folder, clips=40, rate=16000, seconds=10):
    """The Geo-ATBench layout. Each label is a tone, and is likelier at sites with its OSM pair."""
    if folder.exists():
        return folder
    (folder / "audio").mkdir(parents=True)
    random = np.random.default_rng(0)
    time = np.arange(seconds * rate) / rate
    entries = []
    for number in range(clips):
        site = number // 2
        usual = list(TONES)[site % len(TONES)]
        labels = [label for label in TONES if label == usual or random.random() < 0.15]
        sound = sum(random.uniform(0.1, 0.3) * np.sin(2 * np.pi * TONES[label] * time) for label in labels)
        soundfile.write(folder / "audio" / f"{number}.wav", sound + random.normal(0, 0.003, len(time)), rate)
        pairs = [HINTS[usual], *(pair for bit, pair in enumerate(OTHER_PAIRS) if site >> bit & 1)]
        segments = [{"label": label} for label in labels]
        entries.append(
            {"id": str(number), "poi_texts": [poi_text(pair) for pair in pairs], "segments": segments}
        )
    (folder / "metadata.json").write_text(json.dumps(entries, indent=1))
    return folder


def make_tiny_run(root, backbone, fusion, out=None, tiny=True, clips=40, **options):
    """A trained `Run`. Calls with the same `root` share weights, data, caches and finished runs.

    `options` are TrainingSettings. `tiny=False` is full size; give few `clips` and `epochs=1` then.
    """
    size = "tiny" if tiny else "full"
    settings = TrainingSettings(
        **{
            "epochs": 3,
            "learning_rate": 3e-3,
            "batch_size": 7,
            "mixed_precision": "off",
            "accelerator": "cpu",
        }
        | {"bert": str(make_bert(root / f"bert-{size}", 32 if tiny else 768)), "cache_dir": root / "cache"}
        | options
    )
    data = load_dataset(make_tone_data(root / f"tones-{clips}", clips))
    weights = {backbone: str(make_weights(root / f"{backbone}-{size}", backbone, tiny))}
    out = out or root / f"run-{size}-{backbone}-{fusion}"
    Fitter(Encoders(data.clips, settings, weights)).fit(data, make_split(data, 1), backbone, fusion, 1, out)
    return load_run(out)

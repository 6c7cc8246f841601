"""Baselines without training: PANNs and AST through their AudioSet heads, and the CLAPs through prompts."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from geoat_edge.core.labels import COARSE_GROUPS
from geoat_train.audioset import AUDIOSET_CLASSES, CLASS_COUNT
from geoat_train.backbones import read_published
from geoat_train.backbones.ast import Ast
from geoat_train.backbones.cnn14 import MSCLAP_FILE, MsProjection
from geoat_train.backbones.weights import fill, find_file, read_config, read_weights, renamed
from geoat_train.data.labels import folded
from geoat_train.encoders import Encoders
from geoat_train.starter.text import TextEncoder
from geoat_train.text import load_tokenizer, quiet_transformers

log = logging.getLogger(__name__)

PROMPT = "This is a sound of {}."
_CLASSES = {folded(label): list(classes) for label, classes in AUDIOSET_CLASSES.items()}


def zero_shot_scores(encoders: Encoders, backbone: str, labels: Sequence[str]) -> np.ndarray | None:
    """(the encoders's clips, labels); None if AudioSet has no classes for some label."""
    members = [COARSE_GROUPS.get(label, (label,)) for label in labels]  # a group takes its best member
    names = list(dict.fromkeys(name for group in members for name in group))
    if backbone in ("clap", "msclap"):
        scores = _similarities(encoders, backbone, names)
    elif unmapped := [name for name in names if folded(name) not in _CLASSES]:
        log.warning(
            f"no zero-shot figure for {backbone}: no AudioSet class is mapped to {', '.join(unmapped)}"
        )
        return None
    else:
        heard = audioset_scores(encoders, backbone)
        scores = np.column_stack([heard[:, _CLASSES[folded(name)]].max(axis=1) for name in names])
    return np.column_stack([scores[:, list(map(names.index, group))].max(axis=1) for group in members])


class AstPooler(nn.Module):
    """AST's own head reads the mean of two tokens, where the paper's heads read the first."""

    def __init__(self, ast: Ast) -> None:
        super().__init__()
        self.ast = ast

    def forward(self, logmel: Tensor) -> Tensor:
        return self.ast.tokens(logmel).mean(dim=1)


@torch.no_grad()
def audioset_scores(encoders: Encoders, name: str) -> np.ndarray:
    backbone, architecture = encoders.pretrained(name)
    head = nn.Sequential(nn.Identity(), nn.Linear(backbone.width, CLASS_COUNT))
    rules = {r"^classifier\.layernorm": "0", r"^(classifier\.dense|fc_audioset)": "1"}
    if isinstance(backbone, Ast):
        head[0] = nn.LayerNorm(backbone.width, architecture["eps"])
    fill(head, renamed(read_published(name, encoders.weights.get(name))[1], rules), encoders.source(name))
    sounds = (
        encoders.embed(AstPooler(backbone), name) if isinstance(backbone, Ast) else encoders.embeddings(name)
    )
    return head(torch.from_numpy(sounds(encoders.clips))).double().sigmoid().numpy()


def _similarities(encoders: Encoders, name: str, labels: list[str]) -> np.ndarray:
    prompts = [PROMPT.format(label.lower().replace("/", " or ")) for label in labels]
    source = encoders.source(name)
    texts = (
        clap_texts(prompts, source)
        if name == "clap"
        else msclap_texts(prompts, source, encoders.settings.bert)
    )
    sounds = torch.from_numpy(encoders.embeddings(name)(encoders.clips))
    return (functional.normalize(sounds) @ functional.normalize(texts).T).numpy()


def clap_texts(prompts: list[str], source: str) -> Tensor:
    return torch.from_numpy(TextEncoder(source).verbatim(prompts))


@torch.no_grad()
def msclap_texts(prompts: list[str], source: str, bert: str) -> Tensor:
    """The checkpoint holds its own BERT's weights; `bert` gives only the shape and the vocabulary."""
    transformers = quiet_transformers()
    config = transformers.BertConfig(**read_config(bert))
    weights = read_weights(find_file(source, MSCLAP_FILE))
    model = nn.Module()
    model.base = transformers.BertModel(config, add_pooling_layer=False)
    model.projection = MsProjection(
        config.hidden_size, len(weights["audio_encoder.projection.linear1.weight"])
    )
    fill(model.eval(), renamed(weights, {r"^caption_encoder\.": ""}), source)
    tokens = load_tokenizer(bert)(prompts, padding=True, return_tensors="pt")
    return model.projection(model.base(**tokens).last_hidden_state[:, 0])

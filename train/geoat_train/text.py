"""Text encoders: BERT's row for each pair, and the loading that CLAP's prompts share with it."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from geoat_edge.core.errors import InputError
from geoat_edge.maps.osm_pairs import canonical
from geoat_train.backbones.weights import TRANSFORMERS_FILES, find_file
from geoat_train.cache import ArrayCache
from geoat_train.data.atbench import poi_text
from geoat_train.settings import DEFAULT_BERT, CacheSettings

_TOKENS_AT_ONCE = 1024


def quiet_transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def load_tokenizer(source: str) -> Any:
    find_file(source, "config.json")
    folder = find_file(source, "tokenizer.json", "vocab.txt").parent
    return quiet_transformers().AutoTokenizer.from_pretrained(folder)


def load_text_model(class_name: str, source: str, **options: Any) -> Any:
    """A `transformers` model, refused if any of its weights would be random."""
    find_file(source, "config.json")
    folder = find_file(source, *TRANSFORMERS_FILES).parent
    try:
        kind = getattr(quiet_transformers(), class_name)
        model, report = kind.from_pretrained(folder, output_loading_info=True, dtype=torch.float32, **options)
    except Exception as error:  # from safetensors, torch, json or transformers itself
        raise InputError(f"cannot load {source}: {error}".splitlines()[0]) from None
    if report["missing_keys"]:
        raise InputError(
            f"{source} does not hold weights for {class_name}: it lacks {min(report['missing_keys'])}"
        )
    return model.eval()


def pair_text(pair: str) -> str:
    """What the paper's BERT reads: only straight quotes stay, and colons and en dashes are spaces."""
    return poi_text(canonical(pair)).translate(str.maketrans(":\N{EN DASH}", "  ", "“”"))


def bert_rows(pairs: Sequence[str], source: str = DEFAULT_BERT, cache_dir: Path | None = None) -> np.ndarray:
    """The last layer's [CLS] row for each of one or more `key=value` pairs."""
    weights = find_file(source, *TRANSFORMERS_FILES).resolve()
    identity = (str(weights), weights.stat().st_size, weights.stat().st_mtime_ns)
    cache = ArrayCache(cache_dir or CacheSettings().cache_dir, "bert", identity)

    @functools.cache
    def load() -> tuple[Any, Any]:
        model = load_text_model("BertModel", source, add_pooling_layer=False)
        return load_tokenizer(source), _on_onednn(model)

    @torch.no_grad()
    def encode(texts: list[str]) -> np.ndarray:
        tokenizer, model = load()
        tokens = tokenizer(texts, truncation=True, max_length=model.config.max_position_embeddings).input_ids
        lengths = np.array(list(map(len, tokens)))
        rows = np.empty((len(texts), model.config.hidden_size), np.float32)
        for length in np.unique(lengths):  # texts of one length need no padding
            alike = np.flatnonzero(lengths == length)
            for batch in np.array_split(alike, math.ceil(len(alike) * length / _TOKENS_AT_ONCE)):
                rows[batch] = model(torch.tensor([tokens[row] for row in batch])).last_hidden_state[:, 0]
        return rows

    texts = [pair_text(pair) for pair in pairs]
    cache.fill(sorted(texts, key=len), encode, 512, "Reading tags")
    return cache.read(texts)


def _on_onednn(model: torch.nn.Module) -> torch.nn.Module:
    """On AMD's processors with AVX-512, oneDNN's products take half the time of PyTorch's default, MKL's."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear) and torch.backends.mkldnn.is_available():
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].to_mkldnn())
            layer.register_forward_hook(lambda _, __, output: output.to_dense())
    return model

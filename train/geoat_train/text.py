"""Text encoders: BERT's row for each pair, and the loading that CLAP's prompts share with it."""

import functools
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
        return load_tokenizer(source), load_text_model("BertModel", source, add_pooling_layer=False)

    @torch.no_grad()
    def encode(texts: list[str]) -> np.ndarray:
        tokenizer, model = load()
        limit = model.config.max_position_embeddings
        tokens = tokenizer(texts, padding=True, truncation=True, max_length=limit, return_tensors="pt")
        return model(**tokens).last_hidden_state[:, 0].numpy()

    texts = [pair_text(pair) for pair in pairs]
    cache.fill(sorted(texts, key=len), encode, 32, "Reading tags")  # like lengths need little padding
    return cache.read(texts)

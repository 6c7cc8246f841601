"""CLAP's text encoder, which turns descriptions of sounds into vectors."""

import logging
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
import numpy as np
import torch

from geoat_edge.core.errors import ServiceError
from geoat_edge.model.starter.weights import FILE, REPOSITORY, REVISION
from geoat_train.text import load_text_model, load_tokenizer

# Averaging over wordings gains as much as 0.04 mAP over any one.
_TEMPLATES = ("{}", "The sound of {}.", "This is a sound of {}.")
_SMALL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")

log = logging.getLogger(__name__)


class TextEncoder:
    def __init__(self, source: str = REPOSITORY) -> None:
        """`source` is a hub name or a folder. The starter's own CLAP is taken at its pinned revision."""
        folder = str(_fetch_clap()) if source == REPOSITORY else source
        self._tokenizer, self._model = load_tokenizer(folder), load_text_model("ClapModel", folder)

    def __call__(self, descriptions: Sequence[str]) -> np.ndarray:
        """One unit vector for each, averaged over several wordings."""
        wordings = ([form.format(text) for text in descriptions] for form in _TEMPLATES)
        return unit(np.sum([self.verbatim(texts) for texts in wordings], axis=0))

    @torch.no_grad()
    def verbatim(self, texts: list[str]) -> np.ndarray:
        tokens = self._tokenizer(texts, padding=True, truncation=True, max_length=77, return_tensors="pt")
        pooled = self._model.text_model(tokens["input_ids"], tokens["attention_mask"]).pooler_output
        return unit(self._model.text_projection(pooled).numpy())


def _fetch_clap() -> Path:
    """File by file: given a repository, transformers asks the hub even for what it has, with long retries."""
    huggingface_hub.logging.set_verbosity_error()
    if not huggingface_hub.try_to_load_from_cache(REPOSITORY, FILE, revision=REVISION):
        log.info("downloading the whole of %s, once (614 MB)", REPOSITORY)
    try:
        for name in (*_SMALL_FILES, FILE):
            path = huggingface_hub.hf_hub_download(REPOSITORY, name, revision=REVISION)
    except Exception as error:  # the hub client's HTTP library, and so its errors, differ between releases
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise ServiceError(f"cannot download {REPOSITORY}: {reason}") from None
    return Path(path).parent


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)

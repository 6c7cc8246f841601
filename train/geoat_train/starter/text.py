"""CLAP's text encoder, which turns descriptions of sounds into vectors."""

import logging
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
import numpy as np
import torch
import transformers

from geoat_edge.core.errors import ServiceError
from geoat_edge.model.starter.weights import FILE, REPOSITORY, REVISION

# Averaging over wordings gains as much as 0.04 mAP over any one.
_TEMPLATES = ("{}", "The sound of {}.", "This is a sound of {}.")
_SMALL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")

log = logging.getLogger(__name__)


class TextEncoder:
    def __init__(self) -> None:
        folder = _fetch_clap()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self._model = transformers.ClapModel.from_pretrained(folder, use_safetensors=True)

    def __call__(self, descriptions: Sequence[str]) -> np.ndarray:
        """One unit vector for each."""
        wordings = ([form.format(text) for text in descriptions] for form in _TEMPLATES)
        return unit(np.sum([self._embed(texts) for texts in wordings], axis=0))

    @torch.no_grad()
    def _embed(self, texts: list[str]) -> np.ndarray:
        tokens = self._tokenizer(texts, padding=True, truncation=True, max_length=77, return_tensors="pt")
        return unit(self._model.get_text_features(**tokens).pooler_output.numpy())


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

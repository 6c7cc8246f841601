"""What a model hears of each clip: its log-mel or its embedding, computed once and read from the cache."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import nn

from geoat_edge.core.errors import GeoatError
from geoat_edge.model.logmel import FrontEnd, LogMel
from geoat_train.backbones.htsat import Clap
from geoat_train.backbones.htsat_graph import int8_encoder
from geoat_train.cache import ArrayCache
from geoat_train.data.clips import Clip
from geoat_train.hardware import Hardware

Sounds = Callable[[Sequence[Clip]], np.ndarray]


def fresh_logmels(front_end: FrontEnd, bandwidth_hz: float) -> Sounds:
    logmel = LogMel(front_end, bandwidth_hz)

    def compute(clips: Sequence[Clip]) -> np.ndarray:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return np.stack(list(pool.map(lambda clip: logmel(*clip.read()), clips)))

    return compute


def cached_logmels(
    clips: Sequence[Clip], front_end: FrontEnd, bandwidth_hz: float, cache_dir: Path
) -> Sounds:
    cache = ArrayCache(cache_dir, "logmels", (front_end, bandwidth_hz))
    read = cached(cache, clips, fresh_logmels(front_end, bandwidth_hz), "Computing log-mels")
    return lambda batch: read(batch).reshape(len(batch), front_end.frames, front_end.mels)


def cached_embeddings(
    clips: Sequence[Clip], encoder: nn.Module, front_end: FrontEnd, bandwidth_hz: float, hardware: Hardware,
    cache_dir: Path,
) -> Sounds:  # fmt: skip
    logmels = fresh_logmels(front_end, bandwidth_hz)

    @torch.no_grad()
    def embed(batch: Sequence[Clip]) -> np.ndarray:
        encoder.eval().to(hardware.device)
        with hardware.autocast():
            chunks = torch.from_numpy(logmels(batch)).to(hardware.device).split(hardware.batch)
            embeddings = torch.cat([encoder(chunk).float() for chunk in chunks])
        if not embeddings.isfinite().all():
            raise GeoatError("the backbone's output overflows; try --mixed-precision off")
        return embeddings.cpu().numpy()

    recipe = (
        type(encoder).__name__,
        weights_digest(encoder),
        front_end,
        bandwidth_hz,
        hardware.mixed_precision,
    )
    return cached(ArrayCache(cache_dir, "embeddings", recipe), clips, embed, "Embedding clips")


def cached_int8_embeddings(clips: Sequence[Clip], clap: Clap, bandwidth_hz: float, cache_dir: Path) -> Sounds:
    """By the encoder that the run's INT8 graph will have, so the head learns from what a node gives it."""
    logmel = LogMel(clap.front_end, bandwidth_hz)
    encoder = functools.cache(lambda: int8_encoder(clap))  # not made if the cache has every clip

    def embed(batch: Sequence[Clip]) -> np.ndarray:
        encode = encoder()
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return np.stack(list(pool.map(lambda clip: encode(logmel(*clip.read())), batch)))

    recipe = (type(clap).__name__, weights_digest(clap), clap.front_end, bandwidth_hz, "int8")
    return cached(ArrayCache(cache_dir, "embeddings", recipe), clips, embed, "Embedding clips")


def no_sound(clips: Sequence[Clip]) -> np.ndarray:
    """For the model that reads only the place."""
    return np.zeros((len(clips), 0), np.float32)


def weights_digest(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()


def cached(cache: ArrayCache, clips: Sequence[Clip], compute: Sounds, description: str) -> Sounds:
    by_digest = {clip.digest: clip for clip in clips}
    cache.fill(
        list(by_digest), lambda digests: compute([by_digest[digest] for digest in digests]), 32, description
    )
    return lambda batch: cache.read([clip.digest for clip in batch])

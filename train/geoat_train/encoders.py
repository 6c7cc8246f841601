"""The pretrained backbones, and what they make of one set of clips. Every fit on those clips shares them."""

import logging
from collections.abc import Sequence

import torch

from geoat_train.backbones import BACKBONES, load_pretrained
from geoat_train.backbones.base import Architecture, Backbone
from geoat_train.backbones.htsat_graph import has_graph
from geoat_train.data.clips import Clip
from geoat_train.features import Sounds, cached_embeddings, cached_int8_embeddings
from geoat_train.hardware import choose_hardware
from geoat_train.settings import TrainingSettings

log = logging.getLogger(__name__)


class Encoders:
    def __init__(self, clips: Sequence[Clip], settings: TrainingSettings, weights: dict[str, str]) -> None:
        self.clips = clips
        self.settings = settings
        self.weights = weights
        self.hardware = choose_hardware(settings.accelerator, settings.mixed_precision)
        self.bandwidth_hz = _bandwidth(clips, settings.bandwidth)
        self._pretrained: dict[str, tuple[Backbone, Architecture]] = {}
        self._embeddings: dict[str, Sounds] = {}

    def source(self, name: str) -> str:
        return self.weights.get(name, BACKBONES[name].default_weights)

    def pretrained(self, name: str) -> tuple[Backbone, Architecture]:
        if name not in self._pretrained:
            self._pretrained[name] = load_pretrained(name, self.weights.get(name))
        return self._pretrained[name]

    def embed(self, encoder: torch.nn.Module, name: str) -> Sounds:
        """Every clip through `encoder`, which takes the log-mel of the backbone `name`."""
        front_end, cache_dir = BACKBONES[name].front_end, self.settings.cache_dir
        return cached_embeddings(self.clips, encoder, front_end, self.bandwidth_hz, self.hardware, cache_dir)

    def embeddings(self, name: str) -> Sounds:
        if name not in self._embeddings:
            backbone, settings = self.pretrained(name)[0], self.settings
            on_cpu = self.hardware.accelerator == "cpu"
            if on_cpu and settings.frozen and settings.mixed_precision == "auto" and has_graph(backbone):
                sounds = cached_int8_embeddings(self.clips, backbone, self.bandwidth_hz, settings.cache_dir)
            else:
                sounds = self.embed(backbone, name)
            self._embeddings[name] = sounds
        return self._embeddings[name]


def _bandwidth(clips: Sequence[Clip], given: float | None) -> float:
    """The lowest, or a model could tell labels apart by the recorders that they come from."""
    lowest = min(clips, key=lambda clip: clip.rate)
    if given is None and any(clip.rate > 1.1 * lowest.rate for clip in clips):
        log.warning(
            f"{lowest.path} is sampled at {lowest.rate} Hz, below other clips, so the model will ignore "
            f"sound above {lowest.rate // 2} Hz in all of them; --bandwidth sets another limit"
        )
    return min(given, max(clip.rate for clip in clips) / 2) if given else lowest.rate / 2

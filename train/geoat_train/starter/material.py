"""All that a fit of the starter works on, made when it is first needed and kept on disk."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from geoat_edge.core.files import atomic
from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_edge.model.starter.adapters import Adapters
from geoat_edge.model.starter.weights import Weights
from geoat_train.starter.fit_head import Examples
from geoat_train.starter.heard import Heard, hear
from geoat_train.starter.network import features_of
from geoat_train.starter.scenes import SceneMaker, mixed_scenes, quiet_scenes, street_scenes
from geoat_train.starter.scorer import Prompts
from geoat_train.starter.sounds import Sound

# Raise this when a change to the code changes the scenes.
RECIPE = 1
SCENES = 9000
_STREET_ROUNDS, _FEWEST_ROUNDS = 24, 2
_FEWEST_SITES = 3  # a class that is fitted on fewer learns their voices, not its own


@dataclass(frozen=True)
class Material:
    weights: Weights  # CLAP's
    sounds: Sequence[Sound]  # to mix
    floors: Sequence[Sound]  # to lie under them
    streets: Sequence[Sound]  # labelled recordings, which only the head is fitted on
    cache: Path
    scenes: int = SCENES

    @cached_property
    def prompts(self) -> Prompts:
        return Prompts.encode()

    @cached_property
    def fitted(self) -> np.ndarray:
        """Marks the labels that have sounds enough."""
        known = [*self.sounds, *self.streets]
        sites = ({sound.site for sound in known if label in sound.labels} for label in BUILT_IN_LABELS)
        return np.array([len(own) >= _FEWEST_SITES for own in sites])

    def quiet(self, adapters: Adapters) -> Heard:
        return self._hear(adapters, "quiet", quiet_scenes(self.sounds), self.scenes, [])

    def mixed(self, adapters: Adapters) -> Heard:
        return self._hear(adapters, "mixed", mixed_scenes(self.sounds, self.floors), self.scenes, self.floors)

    def street(self, adapters: Adapters) -> Heard:
        rounds = int(np.clip(self.scenes // len(self.streets), _FEWEST_ROUNDS, _STREET_ROUNDS))
        maker = street_scenes(self.sounds, self.streets)
        return self._hear(adapters, "streets", maker, rounds * len(self.streets), self.streets)

    def examples(self, adapters: Adapters) -> tuple[Examples, Examples | None]:
        """The mixed scenes, and those of `streets` if there are any."""
        mixed = self.described(adapters, self.mixed(adapters))
        return mixed, self.described(
            adapters, self.street(adapters), len(self.streets)
        ) if self.streets else None

    def described(self, adapters: Adapters, heard: Heard, recordings: int = 0) -> Examples:
        path = heard.folder / f"features-{_digest(*(a.tobytes() for a in adapters.arrays.values()))}.pt"
        if not path.exists():
            features = features_of(self.weights, adapters, heard.tokens)
            with atomic(path) as draft, draft.open("wb") as file:
                torch.save(features, file)
        features = torch.load(path, weights_only=True)
        matches = torch.cat([self.prompts.matches(part) for part in features.split(256)])
        targets, sites = np.array(heard.targets), np.array(heard.sites)
        return Examples(features, matches, targets, sites, np.arange(len(heard)), recordings)

    def folder(self, adapters: Adapters, name: str, count: int, floors: Sequence[Sound]) -> Path:
        """Of the adapters, only the pruning of the early stages changes what is heard."""
        cuts = [array.tobytes() for key, array in adapters.arrays.items() if key.endswith("neurons")]
        rows = [
            (
                s.clip.path.name,
                s.clip.path.stat().st_size,
                s.clip.window,
                sorted(s.labels),
                sorted(s.unsure),
                s.site,
            )
            for s in (*self.sounds, *floors)
        ]
        return self.cache / f"{name}-{_digest(repr((RECIPE, count, rows)).encode(), *cuts[:-2])}"

    def _hear(
        self, adapters: Adapters, name: str, maker: SceneMaker, count: int, floors: Sequence[Sound]
    ) -> Heard:
        return hear(adapters.prune(self.weights), maker, count, self.folder(adapters, name, count, floors))


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]

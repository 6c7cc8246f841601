"""All that a fit of the starter works on, made when it is first needed and kept on disk."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from geoat_edge.core.files import atomic
from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_edge.model.starter.adapters import Adapters
from geoat_edge.model.starter.build import Encoder
from geoat_edge.model.starter.weights import Weights
from geoat_train.starter.fit_head import Examples
from geoat_train.starter.heard import Heard, hear
from geoat_train.starter.listening import NamedListener, feature_listener, lesson_listener, token_listener
from geoat_train.starter.network import features_of
from geoat_train.starter.scenes import (
    SceneMaker,
    mixed_scenes,
    odd_scenes,
    quiet_scenes,
    street_scenes,
    thump_scene,
)
from geoat_train.starter.scorer import Prompts
from geoat_train.starter.sounds import Sound

# Raise this when a change to the code changes the scenes.
RECIPE = 1
SCENES = 9000
_STREET_ROUNDS, _FEWEST_ROUNDS = 24, 2
_SCENES_A_THUMP = 15
_FEWEST_SITES = 3  # a class that is fitted on fewer learns their voices, not its own

Kind = Literal["quiet", "mixed", "odd", "thumps", "streets"]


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

    def heard(self, adapters: Adapters, kind: Kind) -> Heard:
        """Through the early stages. Of the adapters, only the pruning of those changes what is heard."""
        cuts = [array.tobytes() for key, array in adapters.arrays.items() if key.endswith("neurons")]
        return self._hear(kind, lambda: token_listener(adapters.prune(self.weights)), cuts[:-2])

    def lessons(self, adapters: Adapters) -> list[Heard]:
        """For the light model to learn from. Like the adapters, it never meets `streets`."""
        listener, key = partial(lesson_listener, self.weights, adapters), [b"lessons", *_content(adapters)]
        return [self._hear("mixed", listener, key), self._hear("odd", listener, key)]

    def examples(self, encoder: Encoder) -> tuple[Examples, Examples | None]:
        """The mixed scenes, and those of `streets` if there are any."""
        # The light model takes a thump for a drum more readily than the starter does.
        mixed = self._examples(encoder, ["mixed"] if isinstance(encoder, Adapters) else ["mixed", "thumps"])
        return mixed, self._examples(encoder, ["streets"], len(self.streets)) if self.streets else None

    def _examples(self, encoder: Encoder, kinds: list[Kind], recordings: int = 0) -> Examples:
        if isinstance(encoder, Adapters):
            sets = [self.heard(encoder, kind) for kind in kinds]
            features = torch.cat([self._features(encoder, heard) for heard in sets])
        else:
            listener = partial(feature_listener, self.weights, encoder)
            sets = [self._hear(kind, listener, _content(encoder)) for kind in kinds]
            features = torch.from_numpy(np.concatenate([heard.arrays["features"] for heard in sets]))
        matches = torch.cat([self.prompts.matches(part) for part in features.split(256)])
        targets, sites = np.vstack([own.targets for own in sets]), np.hstack([own.sites for own in sets])
        return Examples(features, matches, targets, sites, np.arange(len(targets)), recordings)

    def _features(self, adapters: Adapters, heard: Heard) -> torch.Tensor:
        path = heard.folder / f"features-{_digest(*_content(adapters))}.pt"
        if not path.exists():
            features = features_of(self.weights, adapters, heard.arrays["tokens"])
            with atomic(path) as draft, draft.open("wb") as file:
                torch.save(features, file)
        return torch.load(path, weights_only=True)

    def _scenes(self, kind: Kind) -> tuple[SceneMaker, int, Sequence[Sound]]:
        """Their maker, their number, and what lies under their sounds."""
        if kind == "streets":
            rounds = int(np.clip(self.scenes // len(self.streets), _FEWEST_ROUNDS, _STREET_ROUNDS))
            return street_scenes(self.sounds, self.streets), rounds * len(self.streets), self.streets
        if kind == "thumps":
            return thump_scene, self.scenes // _SCENES_A_THUMP, []
        if kind == "quiet":
            return quiet_scenes(self.sounds), self.scenes, []
        return (
            (odd_scenes if kind == "odd" else mixed_scenes)(self.sounds, self.floors),
            self.scenes,
            self.floors,
        )

    def _hear(self, kind: Kind, listener: Callable[[], NamedListener], key: list[bytes]) -> Heard:
        """`key` tells one listener's results from another's."""
        maker, count, floors = self._scenes(kind)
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
        folder = self.cache / f"{kind}-{_digest(repr((RECIPE, count, rows)).encode(), *key)}"
        return hear(listener, maker, count, folder)


def _content(encoder: Encoder) -> list[bytes]:
    return [array.tobytes() for array in encoder.arrays.values()]


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]

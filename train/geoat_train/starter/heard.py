"""Scenes after the encoder's early stages, which no fit changes. They are slow to make, and are kept."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from geoat_edge.model.starter.encoder import WIDTH, early_stages
from geoat_edge.model.starter.hearing import HEARD_MELS
from geoat_edge.model.starter.weights import Weights
from geoat_train.starter.listening import listener
from geoat_train.starter.scenes import MOST_SOUNDS, SceneMaker
from geoat_train.starter.sounds import counting


@dataclass(frozen=True)
class Heard:
    folder: Path
    tokens: np.ndarray  # (scenes, 64, WIDTH)
    targets: np.ndarray  # (scenes, COLUMNS)
    sounds: np.ndarray  # (scenes, MOST_SOUNDS): indices, padded with -1
    sites: np.ndarray

    def __len__(self) -> int:
        return len(self.targets)


def hear(weights: Weights, maker: SceneMaker, count: int, folder: Path) -> Heard:
    """`weights` are pruned. What `folder` holds is used again."""
    if not (folder / "sites.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        listen = listener(lambda graph, x: [early_stages(graph, weights, x, HEARD_MELS)])
        tokens = np.lib.format.open_memmap(folder / "tokens.npy", "w+", np.float16, (count, 64, WIDTH))
        targets, sounds, sites = [], np.full((count, MOST_SOUNDS), -1, np.int32), []
        for number in counting(range(count), "Hearing scenes"):
            scene = maker(number)
            tokens[number], sounds[number, : len(scene.sounds)] = listen(scene.samples)[0], scene.sounds
            targets.append(scene.targets)
            sites.append(scene.site)
        tokens.flush()
        np.save(folder / "targets.npy", np.array(targets))
        np.save(folder / "sounds.npy", sounds)
        np.save(folder / "sites.npy", np.array(sites))  # last, so that it marks a whole set
    return Heard(
        folder, *(np.load(folder / f"{field.name}.npy", mmap_mode="r") for field in fields(Heard)[1:])
    )

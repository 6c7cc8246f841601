"""Scenes after the encoder's early stages, which no fit changes. They are slow to make, and are kept."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from geoat_edge.model.starter.encoder import FRAMES, WIDTH, early_stages
from geoat_edge.model.starter.hearing import HEARD_MELS
from geoat_edge.model.starter.weights import Weights
from geoat_train.starter.listening import listener
from geoat_train.starter.scenes import MOST_SOUNDS, SceneMaker
from geoat_train.starter.sounds import COLUMNS, counting


@dataclass(frozen=True)
class Heard:
    folder: Path
    frames: np.ndarray  # (scenes, FRAMES, HEARD_MELS): the encoder's input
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
        listen = listener(lambda graph, x: [x, early_stages(graph, weights, x, HEARD_MELS)])
        shapes = {
            "frames": (np.float16, FRAMES, HEARD_MELS),
            "tokens": (np.float16, 64, WIDTH),
            "targets": (np.int8, len(COLUMNS)),
            "sounds": (np.int32, MOST_SOUNDS),
        }
        frames, tokens, targets, sounds = (
            np.lib.format.open_memmap(folder / f"{name}.npy", "w+", kind, (count, *shape))
            for name, (kind, *shape) in shapes.items()
        )
        sites = []
        for number in counting(range(count), "Hearing scenes"):
            scene = maker(number)
            frames[number], tokens[number] = listen(scene.samples)
            targets[number], sounds[number] = (
                scene.targets,
                [*scene.sounds, *[-1] * MOST_SOUNDS][:MOST_SOUNDS],
            )
            sites.append(scene.site)
        np.save(folder / "sites.npy", np.array(sites))
    return Heard(
        folder, *(np.load(folder / f"{field.name}.npy", mmap_mode="r") for field in fields(Heard)[1:])
    )

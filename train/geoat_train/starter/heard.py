"""What an encoder, or a part of one, makes of scenes. That is slow to compute, and is kept."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoat_edge.model.starter.weights import Weights
from geoat_train.starter.listening import NamedListener
from geoat_train.starter.scenes import MOST_SOUNDS, SceneMaker
from geoat_train.starter.sounds import counting


@dataclass(frozen=True)
class Heard:
    folder: Path
    targets: np.ndarray  # (scenes, COLUMNS)
    sounds: np.ndarray  # (scenes, MOST_SOUNDS): indices, padded with -1
    sites: np.ndarray
    arrays: Weights  # the listener's, with a first axis of scenes

    def __len__(self) -> int:
        return len(self.targets)


def hear(listener: Callable[[], NamedListener], maker: SceneMaker, count: int, folder: Path) -> Heard:
    """What `folder` holds is used again, and then no listener is made."""
    if not (folder / "sites.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        listen = listener()
        kept = {
            name: np.lib.format.open_memmap(folder / f"{name}.npy", "w+", np.float16, (count, *array.shape))
            for name, array in listen(maker(0).samples).items()
        }
        targets, sounds, sites = [], np.full((count, MOST_SOUNDS), -1, np.int32), []
        for number in counting(range(count), "Hearing scenes"):
            scene = maker(number)
            for name, array in listen(scene.samples).items():
                kept[name][number] = array
            sounds[number, : len(scene.sounds)] = scene.sounds
            targets.append(scene.targets)
            sites.append(scene.site)
        for array in kept.values():
            array.flush()
        np.save(folder / "targets.npy", np.array(targets))
        np.save(folder / "sounds.npy", sounds)
        np.save(folder / "sites.npy", np.array(sites))  # last, so that it marks a whole set
    stored = {path.stem: np.load(path, mmap_mode="r") for path in sorted(folder.glob("*.npy"))}
    return Heard(folder, stored.pop("targets"), stored.pop("sounds"), stored.pop("sites"), stored)

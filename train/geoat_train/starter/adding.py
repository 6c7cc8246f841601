"""Adding classes to the starter's head. The scores of the other classes stay as they are."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import soxr

from geoat_edge.audio.flags import input_flags
from geoat_edge.audio.sound_files import read_clip
from geoat_edge.core.errors import InputError
from geoat_edge.model.starter.adapters import MEANING_WIDTH
from geoat_edge.model.starter.build import Encoder
from geoat_edge.model.starter.head import Head
from geoat_edge.model.starter.weights import Weights
from geoat_train.starter.calibration import THRESHOLD
from geoat_train.starter.classes import OwnClass
from geoat_train.starter.listening import feature_listener
from geoat_train.starter.sounds import RATE
from geoat_train.starter.text import TextEncoder, unit

# A rival this close to a new class means the same sound, and must not compete with it.
_SAME_SOUND = 0.7
_EXAMPLE_WEIGHT = 0.5
# The head's `text_bias` suits classes that the adapters have met. Others score lower in the fit's own scenes.
_UNMET_SHIFT = 0.7
# A name this far from its examples, such as "Gate 7", says nothing of the sound and would drown them.
_UNRELATED = 0.2

log = logging.getLogger(__name__)


def with_classes(weights: Weights, encoder: Encoder, head: Head, classes: Mapping[str, OwnClass]) -> Head:
    sounds = {name: list(map(_read_example, own.examples)) for name, own in classes.items() if own.examples}
    encode = TextEncoder()
    described = (own.descriptions or [name.lower().replace("_", " ")] for name, own in classes.items())
    texts = unit(np.stack([encode(descriptions).mean(axis=0) for descriptions in described]))
    vectors = texts.copy()
    if sounds:
        listen = feature_listener(weights, encoder)
        for row, name in enumerate(classes):
            if name in sounds:
                whole_windows = np.stack(
                    [listen(samples)["features"][0, :MEANING_WIDTH] for samples in sounds[name]]
                )
                shown = whole_windows.mean(axis=0) - head.arrays["typical"]
                if not classes[name].descriptions and texts[row] @ unit(shown) < _UNRELATED:
                    log.info("%s: going by its examples alone, since its name does not describe them", name)
                    texts[row] = unit(shown)
                vectors[row] = unit(texts[row] + _EXAMPLE_WEIGHT * shown)
    thresholds = {
        name: THRESHOLD if own.threshold is None else own.threshold for name, own in classes.items()
    }
    added = {
        name: {"descriptions": own.descriptions, "examples": len(own.examples)}
        for name, own in classes.items()
    }
    shifted = head.arrays | {"text_bias": head.arrays["text_bias"] + _UNMET_SHIFT}
    arrays = _widened(shifted, vectors, rivals=head.arrays["prompts"] @ texts.T < _SAME_SOUND)
    return Head(head.thresholds | thresholds, head.provenance | {"added": added}, arrays)


def _widened(own: Weights, vectors: np.ndarray, rivals: np.ndarray) -> Weights:
    """A label for each of `vectors`, which competes with the prompts that `rivals` marks."""
    count = len(vectors)
    for_new_prompts = np.hstack([np.zeros((count, len(own["bias"]))), np.eye(count)])
    return own | {
        "prompts": np.vstack([own["prompts"], vectors]),
        "members": np.vstack([np.pad(own["members"], ((0, 0), (0, count))), for_new_prompts]),
        "rivals": np.vstack([np.hstack([own["rivals"], rivals]), for_new_prompts]),
        "weights": np.pad(own["weights"], ((0, 0), (0, count))),
        "mix": np.column_stack([own["mix"], *[own["text_mix"]] * count]),
        "bias": np.append(own["bias"], np.full(count, own["text_bias"])),
    }


def _read_example(path: Path) -> np.ndarray:
    samples, rate = read_clip(path)
    if {"dead", "stuck"}.intersection(input_flags(samples)):
        raise InputError(f"{path}: its first 10 s are silent, so it is no example of a sound")
    return soxr.resample(samples, rate, RATE)

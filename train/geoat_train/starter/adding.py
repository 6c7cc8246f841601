"""Adding classes to the starter's head. The scores of the other classes stay as they are."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from geoat_edge.audio.flags import input_flags
from geoat_edge.audio.sound_files import read_clip
from geoat_edge.core.errors import InputError
from geoat_edge.model.starter.head import Head, embed
from geoat_edge.model.starter.weights import Weights
from geoat_train.starter.calibration import THRESHOLD
from geoat_train.starter.classes import OwnClass
from geoat_train.starter.clips import read_sound
from geoat_train.starter.listening import listener
from geoat_train.starter.text import TextEncoder, unit

# A rival this close to a new class means the same sound, and must not compete with it.
_SAME_SOUND = 0.7
_EXAMPLE_WEIGHT = 0.5
# A name this far from its examples, such as "Gate 7", says nothing of the sound and would drown them.
_UNRELATED = 0.2

log = logging.getLogger(__name__)


def with_classes(head: Head, weights: Weights, classes: Mapping[str, OwnClass]) -> Head:
    sounds = {name: list(map(_read_example, own.examples)) for name, own in classes.items() if own.examples}
    encode = TextEncoder()
    described = (own.descriptions or [name.lower().replace("_", " ")] for name, own in classes.items())
    texts = unit(np.stack([encode(descriptions).mean(axis=0) for descriptions in described]))
    vectors = texts.copy()
    if sounds:
        listen = listener(lambda graph, x: [embed(graph, head.adapt(weights), head, x)])
        for row, name in enumerate(classes):
            if name in sounds:
                whole_spans = np.stack([listen(samples)[0][0] for samples in sounds[name]])
                shown = whole_spans.mean(axis=0) - head.arrays["typical"]
                if not classes[name].descriptions and texts[row] @ unit(shown) < _UNRELATED:
                    log.info("%s: going by its examples alone, since its name does not describe them", name)
                    texts[row] = unit(shown)
                vectors[row] = unit(texts[row] + _EXAMPLE_WEIGHT * shown)

    own = head.arrays
    contests = np.block([
        [own["contests"], own["rivals"] @ texts.T < _SAME_SOUND],
        [np.zeros((len(classes), len(head.thresholds))), np.eye(len(classes))],
    ])  # fmt: skip
    arrays = {
        "vectors": np.vstack([own["vectors"], vectors]),
        "rivals": np.vstack([own["rivals"], vectors]),
        "contests": contests,
        "bias": np.append(own["bias"], np.full(len(classes), own["text_bias"])),
    }
    thresholds = {
        name: THRESHOLD if own.threshold is None else own.threshold for name, own in classes.items()
    }
    added = {
        name: {"descriptions": own.descriptions, "examples": len(own.examples)}
        for name, own in classes.items()
    }
    return Head(head.thresholds | thresholds, head.provenance | {"added": added}, head.arrays | arrays)


def _read_example(path: Path) -> np.ndarray:
    if {"dead", "stuck"}.intersection(input_flags(read_clip(path)[0])):
        raise InputError(f"{path}: its first 10 s are silent, so it is no example of a sound")
    return read_sound(path)

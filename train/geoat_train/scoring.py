"""Scoring clips with their own places, with none, and with each other's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from geoat_edge.core.progress import progress_bar
from geoat_edge.model.context import PairTable
from geoat_train.data.clips import Clip, targets_of
from geoat_train.features import Sounds
from geoat_train.fusion import GeoModel
from geoat_train.hardware import Hardware
from geoat_train.metrics import summarise

# Clips and contexts (variants, clips, width) in, scores (variants, clips, labels) out.
Scorer = Callable[[Sequence[Clip], np.ndarray], np.ndarray]


def contexts_of(clips: Sequence[Clip], table: PairTable) -> np.ndarray:
    vectors = {pairs: table.vector(pairs) for pairs in {clip.pairs for clip in clips}}
    return np.stack([vectors[clip.pairs] for clip in clips])


def model_scorer(model: GeoModel, sounds: Sounds, hardware: Hardware) -> Scorer:
    """In FP32. The backbone hears each clip once, unless the context enters it."""
    batch = hardware.batch if model.backbone else 64

    @torch.no_grad()
    def score(clips: Sequence[Clip], contexts: np.ndarray) -> np.ndarray:
        model.eval().to(hardware.device)
        batches = []
        with progress_bar(model.backbone is not None) as progress:
            for start in progress.track(range(0, len(clips), batch), description="Scoring clips"):
                sound = torch.from_numpy(sounds(clips[start : start + batch])).to(hardware.device)
                places = torch.from_numpy(contexts[:, start : start + batch]).to(hardware.device)
                if model.early:
                    logits = [model(sound, place) for place in places]
                else:
                    audio, _ = model.encode(sound, places[0])
                    logits = [model.head(audio, model.context_norm(place)) for place in places]
                batches.append(torch.stack(logits).cpu().double().sigmoid().numpy())
        return np.concatenate(batches, axis=1)

    return score


def assess(
    scorer: Scorer,
    clips: Sequence[Clip],
    table: PairTable,
    labels: Sequence[str],
    thresholds: dict[str, float],
) -> dict[str, dict[str, Any]]:
    """Metrics as `test`, `test_withheld` and `test_shuffled`."""
    targets, variants = targets_of(clips, labels), place_variants(contexts_of(clips, table), table)
    return by_condition(
        [summarise(targets, scores, labels, thresholds) for scores in scorer(clips, variants)]
    )


def place_variants(own: np.ndarray, table: PairTable) -> np.ndarray:
    """The clips' own contexts and, unless all are unknown, those withheld and shuffled."""
    withheld = np.broadcast_to(table.unknown, own.shape)
    if np.array_equal(own, withheld):
        return own[None]
    return np.stack([own, withheld, np.random.default_rng(0).permutation(own)])


def by_condition(summaries: Sequence[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    names = ("test", "test_withheld", "test_shuffled")
    return {name: summaries[min(index, len(summaries) - 1)] for index, name in enumerate(names)}

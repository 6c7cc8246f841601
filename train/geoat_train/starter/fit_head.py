"""Fitting the head on spans' features. It takes seconds, so it can be done once for each site left out."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_edge.model.starter.adapters import MEANING_WIDTH
from geoat_edge.model.starter.head import Head
from geoat_train.starter.calibration import SCALE, THRESHOLDS, UNFAMILIAR, false_tag_limits, street_shifts
from geoat_train.starter.scorer import Prompts, Scorer, errors

STEPS, _BATCH, _RATE = 300, 96, 4e-3
_MEANING_PENALTY, _DETAIL_PENALTY = 0.5, 0.1
# These have many recordings, and words tell them apart poorly, so they may move further from their prompts.
_LOOSER = {"Car": 0.1, "Bus": 0.1, "Tram": 0.1}
# So many street clips count as much as all mixed scenes. A few would teach mostly their own sites.
_STREETS_WORTH_THE_MIXED = 2000


@dataclass(frozen=True)
class Examples:
    """Scenes as the head meets them."""

    features: Tensor  # (scenes, spans, features)
    matches: Tensor  # as `Prompts.matches` gives them
    targets: np.ndarray
    sites: np.ndarray
    used: np.ndarray  # the scenes to fit on
    recordings: int = 0  # so many of the first scenes are recordings as they are

    @property
    def recorded(self) -> np.ndarray:
        return self.used[self.used < self.recordings]

    def without(self, sites: Collection[str]) -> "Examples":
        """Also without the scenes in which those sites lie under other sounds."""
        return replace(self, used=self.used[~np.isin(self.sites[self.used], list(sites))])

    def logits(self, scorer: Scorer, scenes: np.ndarray) -> tuple[Tensor, Tensor]:
        return scorer(self.features[scenes].float(), self.matches[scenes])


def fit_head(
    mixed: Examples, streets: Examples | None, prompts: Prompts, fitted: np.ndarray, steps: int = STEPS
) -> Head:
    """`fitted` marks the labels that have sounds; the others go by their descriptions alone."""
    count = len(streets.recorded) if streets else 0
    share = count / (count + _STREETS_WORTH_THE_MIXED)
    sets = [(mixed, 1 - share), *([(streets, share)] if streets else [])]
    scorer = _fit_scorer(sets, fitted, steps)

    @torch.no_grad()
    def judged(examples: Examples, scenes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = np.array_split(scenes, len(scenes) // _BATCH + 1)
        logits = np.vstack([np.where(fitted, *examples.logits(scorer, part)) for part in parts])
        return SCALE * logits, examples.targets[scenes]

    shifts = street_shifts(*judged(streets, streets.recorded), fitted) if streets else np.zeros(len(fitted))
    shifts += UNFAMILIAR
    for examples, _ in sets:
        shifts = np.minimum(shifts, false_tag_limits(*judged(examples, examples.used), fitted))
    arrays = scorer.arrays(prompts, fitted)
    arrays |= {name: SCALE * arrays[name] for name in ("mix", "bias", "text_mix", "text_bias")}
    arrays["bias"] += shifts
    arrays["typical"] = mixed.features[:, 0, :MEANING_WIDTH].float().mean(0).numpy()  # for added classes
    provenance = {
        "street_clips": count,
        "from_text_alone": [label for label, has in zip(BUILT_IN_LABELS, fitted, strict=True) if not has],
        "place_prior": "model-written rules, not learned",
    }
    return Head(THRESHOLDS, provenance, arrays)


def _fit_scorer(sets: list[tuple[Examples, float]], fitted: np.ndarray, steps: int) -> Scorer:
    rng, width = np.random.default_rng(0), sets[0][0].features.shape[-1]
    scorer = Scorer(width)
    by_feature = torch.where(torch.arange(width) < MEANING_WIDTH, _MEANING_PENALTY, _DETAIL_PENALTY)
    by_label = torch.tensor([_LOOSER.get(label, 1.0) for label in BUILT_IN_LABELS])
    others = [scorer.biases, scorer.mixes, scorer.shared_bias]
    optimiser = torch.optim.Adam([{"params": [scorer.offsets]}, {"params": others}])
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [_RATE, 10 * _RATE], total_steps=steps + 1, pct_start=0.1, cycle_momentum=False
    )
    for _ in range(steps):
        loss = by_feature @ scorer.offsets.square() @ by_label
        for examples, share in sets:
            batch = rng.choice(examples.used, _BATCH)
            targets = torch.tensor(examples.targets[batch])
            for logits in examples.logits(scorer, batch):
                loss += share * errors(logits, targets, torch.tensor(fitted)).sum() / _BATCH
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return scorer

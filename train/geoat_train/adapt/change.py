"""The change that is added to the starter's logits, and its fit. docs/adapting.md explains the design."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from geoat_edge.model.starter.adapters import MEANING_WIDTH
from geoat_train.adapt.start import Hearing
from geoat_train.data.clips import UNSURE

# The last axis of each is the labels; a label whose columns are all zero is left as it was.
#   sound, gain, bias   from each span's features, from the starter's logit, and from nothing
#   place               from the pairs in the square (late and inter)
#   joint               from each product of a sound's and a place's main axes (inter)
# Beside them: `centre`, the usual features; `sound_axes` and `place_axes`.
Change = Mapping[str, Tensor]

MOST_STEPS = 200
_SOUND_AXES, _PLACE_AXES = 8, 4
# So that clips that are all alike do not magnify the differences of others without bound.
_LEAST_VARIANCE = 0.05


@dataclass(frozen=True)
class Priors:
    """How far each part is expected to move a typical clip's logit. Less is a stronger penalty."""

    sound: float = 1.0
    new_sound: float = 3.0  # a new class has all to learn
    gain: float = 0.25  # as a share of the logit
    bias: float = 1.5
    new_bias: float = 4.0
    place: float = 0.5
    joint: float = 0.5


def shift(change: Change, hearing: Hearing, places: np.ndarray) -> np.ndarray:
    """(clips, labels). `adapted_model` in the exporter is its ONNX twin."""
    features, leads, logits = map(torch.from_numpy, (hearing.features, hearing.leads, hearing.logits))
    return _shift(change, features - change["centre"], leads, logits, torch.from_numpy(places)).numpy()


def _shift(change: Change, features: Tensor, leads: Tensor, logits: Tensor, places: Tensor) -> Tensor:
    # A span counts by how well the label is heard in it, before the change and after.
    total = (leads + features @ change["sound"]).logsumexp(1) - leads.logsumexp(1)
    total = total + change["gain"] * logits + change["bias"]
    if "place" in change:
        total = total + places @ change["place"]
    if "joint" in change:
        sound, place = features[:, 0] @ change["sound_axes"], places @ change["place_axes"]
        total = total + (sound[:, :, None] * place[:, None, :]).flatten(1) @ change["joint"]
    return total


def fit_change(
    hearing: Hearing,
    places: np.ndarray,
    rules: np.ndarray,
    targets: np.ndarray,
    learnt: np.ndarray,
    new: np.ndarray,
    inter: bool,
    priors: Priors,
) -> Change:
    """The likeliest change under normal priors around none. `learnt` and `new` mark labels."""
    features, at = torch.from_numpy(hearing.features), torch.from_numpy(places)
    fixed = {"centre": features.mean((0, 1))}
    features = features - fixed["centre"]
    is_new = torch.from_numpy(new[learnt])
    scales = {
        "sound": _feature_scales(features)[:, None] * torch.where(is_new, priors.new_sound, priors.sound),
        "gain": torch.where(is_new, 0.0, priors.gain),
        "bias": torch.where(is_new, priors.new_bias, priors.bias),
    }
    if at.shape[1]:
        scales["place"] = torch.full((at.shape[1], len(is_new)), priors.place / _spread(at))
    if at.shape[1] and inter:
        fixed |= {"sound_axes": _axes(features[:, 0], _SOUND_AXES), "place_axes": _axes(at, _PLACE_AXES)}
        products = fixed["sound_axes"].shape[1] * fixed["place_axes"].shape[1]
        scales["joint"] = torch.full((products, len(is_new)), priors.joint)

    leads, logits, ruled, truth = (
        torch.from_numpy(array[..., learnt]) for array in (hearing.leads, hearing.logits, rules, targets)
    )
    sure = (truth != UNSURE).float()
    # In units of their priors, so that the penalty is a plain sum of squares.
    free = {name: torch.zeros_like(scale, requires_grad=True) for name, scale in scales.items()}
    optimiser = torch.optim.LBFGS(
        free.values(), max_iter=MOST_STEPS, tolerance_change=1e-4, history_size=10,
        line_search_fn="strong_wolfe",
    )  # fmt: skip

    def cost() -> Tensor:
        optimiser.zero_grad()
        change = fixed | {name: scales[name] * value for name, value in free.items()}
        after = logits + ruled + _shift(change, features, leads, logits, at)
        total = functional.binary_cross_entropy_with_logits(after, truth * sure, sure, reduction="sum")
        for value in free.values():
            total = total + value.square().sum() / 2
        total.backward()
        return total.detach()

    optimiser.step(cost)
    for name, scale in scales.items():
        fixed[name] = torch.zeros(*scale.shape[:-1], len(learnt))
        fixed[name][..., learnt] = scale * free[name].detach()
    return fixed


def _spread(centred: Tensor) -> float:
    """The length of a typical row."""
    return max(centred.square().sum(-1).mean().item(), _LEAST_VARIANCE) ** 0.5


def _feature_scales(features: Tensor) -> Tensor:
    """They bring a span to a length of one, half from its meaning and half from its details."""
    parts = features.tensor_split([MEANING_WIDTH], dim=-1)
    return torch.cat([torch.full(part.shape[-1:], 0.5**0.5 / _spread(part)) for part in parts])


def _axes(rows: Tensor, count: int) -> Tensor:
    """Projects on the main axes, and to a length of one."""
    axes = torch.linalg.svd(rows, full_matrices=False).Vh[:count].T
    return axes / _spread(rows @ axes)

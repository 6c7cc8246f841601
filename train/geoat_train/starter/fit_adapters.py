"""Fitting the adapters, so that each sound of a scene is found where CLAP puts it when it is heard alone."""

import numpy as np
import torch
from torch import Tensor

from geoat_edge.model.starter.adapters import DETAIL_WIDTH, MEANING_WIDTH, Adapters
from geoat_edge.model.starter.head import SHARPNESS
from geoat_edge.model.starter.weights import Weights
from geoat_train.starter.heard import Heard
from geoat_train.starter.listening import choose_cuts, hear_alone
from geoat_train.starter.material import Material
from geoat_train.starter.network import AT_ONCE, Network, adapted, quickest_dtype
from geoat_train.starter.scenes import mixed_scenes
from geoat_train.starter.scorer import Scorer, errors
from geoat_train.starter.sounds import counting

_EPOCHS, _FAINT_SHARE, _SCENES_FOR_CUTS = 3, 0.4, 96
_SCORER_RATE, _ADAPTER_RATE = 1e-2, 1.5e-3
_OFFSET_PENALTY = 0.01
# The weights of two losses that know no classes: that each sound be found as CLAP hears it alone, and that no
# span stray far from where CLAP put it.
_TEACHER, _ANCHOR = 3.0, 8.0
_SCENES_FOR_DETAILS = 1200


def fit_adapters(material: Material) -> Adapters:
    """The mean of a fit on clear sounds, which is deaf in streets, and of one on faint sounds."""
    weights, maker = material.weights, mixed_scenes(material.sounds, material.floors)
    cuts = choose_cuts(weights, [maker(n).samples for n in range(min(material.scenes, _SCENES_FOR_CUTS))])
    cut = Adapters({f"cuts.{name}": array for name, array in cuts.items()})
    alone, mixed = hear_alone(weights, material.sounds), material.heard(cut, "mixed")
    clear, faint = (_fit(material, cut, heard, alone) for heard in (material.heard(cut, "quiet"), mixed))
    arrays = cut.arrays | averaged(faint, clear, _FAINT_SHARE)
    return Adapters(arrays | _details(adapted(weights, Adapters(arrays)), mixed))


def averaged(first: Weights, second: Weights, share: float) -> Weights:
    """Side by side, so that `share` of the first update and the rest of the second are added."""
    return {
        name: np.hstack([share * first[name], (1 - share) * second[name]])
        if name.startswith(("up.", "mixer.out"))
        else np.vstack([first[name], second[name]])
        for name in first
    }


def _fit(material: Material, cut: Adapters, heard: Heard, alone: np.ndarray) -> Weights:
    """`alone` has each sound's vector."""
    torch.manual_seed(0)
    prompts, fitted, steps = material.prompts, material.fitted, _EPOCHS * len(heard) // AT_ONCE
    network, unfitted = (Network(cut.prune(material.weights), quickest_dtype()) for _ in range(2))
    unfitted.eval().requires_grad_(False)
    scorer = Scorer(MEANING_WIDTH)  # only a guide: the head is fitted afterwards
    targets, sounds, teacher, counted = map(torch.tensor, (heard.targets, heard.sounds, alone, fitted))
    optimiser = torch.optim.Adam([{"params": scorer.parameters()}, {"params": network.parameters()}])
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [_SCORER_RATE, _ADAPTER_RATE], total_steps=steps + 1, pct_start=0.1, cycle_momentum=False
    )
    order = torch.cat([torch.randperm(len(heard)) for _ in range(steps * AT_ONCE // len(heard) + 1)])
    anchors: dict[int, Tensor] = {}
    for step in counting(range(steps), "Fitting the adapters"):
        batch = order[step * AT_ONCE : (step + 1) * AT_ONCE].tolist()
        if new := [scene for scene in batch if scene not in anchors]:
            anchors.update(zip(new, unfitted(torch.tensor(heard.arrays["tokens"][new]))[0], strict=True))
        spans = network(torch.tensor(heard.arrays["tokens"][batch]))[0]
        loss = _OFFSET_PENALTY * scorer.offsets.square().sum()
        for logits in scorer(spans, prompts.matches(spans)):
            loss += errors(logits, targets[batch], counted).sum() / AT_ONCE
        cosines = torch.einsum("bsd,bcd->bcs", spans, teacher[sounds[batch]])
        best = ((SHARPNESS * cosines).softmax(-1) * cosines).sum(-1)
        loss += _TEACHER * ((1 - best) * (sounds[batch] >= 0)).sum() / AT_ONCE
        loss += _ANCHOR * (1 - (spans * torch.stack([anchors[scene] for scene in batch])).sum(-1)).mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return network.arrays()


@torch.no_grad()
def _details(network: Network, heard: Heard) -> Weights:
    """The main directions in which spans' mean tokens vary, scaled to a length of about 1."""
    batches = torch.tensor(heard.arrays["tokens"][:_SCENES_FOR_DETAILS]).split(AT_ONCE)
    means = torch.cat([network(batch)[1] for batch in batches]).flatten(0, 1).float()
    centre, spread = means.mean(0), means.std(0)
    variances, directions = torch.linalg.eigh(((means - centre) / spread).T.cov())
    weight = directions[:, -DETAIL_WIDTH:].flip(1).T / spread / variances[-DETAIL_WIDTH:].sum().sqrt()
    return {"details.weight": weight.numpy(), "details.bias": (-weight @ centre).numpy()}

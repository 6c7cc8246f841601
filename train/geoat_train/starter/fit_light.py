"""Teaching the light model's encoder to hear scenes as the starter does. It meets no label."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from geoat_edge.model.starter.adapters import MEANING_WIDTH
from geoat_edge.model.starter.head import SHARPNESS
from geoat_edge.model.starter.light.encoder import TOKEN_WIDTH, Light
from geoat_train.starter.heard import Heard
from geoat_train.starter.light_network import Convolution, LightNetwork
from geoat_train.starter.muon import Muon
from geoat_train.starter.network import quickest_dtype
from geoat_train.starter.scorer import Prompts
from geoat_train.starter.sounds import counting

_EPOCHS, _AT_ONCE = 15, 32
_RATE, _WARM_UP_STEPS, _DECAY = 3e-3, 30, 0.1
# The weights of the losses, beside 1 for the spans' vectors.
_CLASSES, _PROMPTS, _DETAILS, _TOKENS = 0.3, 0.3, 0.3, 1.0
_SCENES_FOR_SPREAD = 300
_JITTER_FRAMES, _RIPPLE_DB, _RIPPLES = 3, 1.5, 7


def fit_light(lessons: Sequence[Heard], prompts: Prompts) -> Light:
    """`lessons` are those of `lesson_listener`."""
    torch.manual_seed(0)
    network = LightNetwork(quickest_dtype())
    # Only a guide: CLAP's tokens say far more about each moment than the spans do.
    as_claps = Convolution(TOKEN_WIDTH, TOKEN_WIDTH)
    typical = torch.tensor(lessons[0].arrays["tokens"][:_SCENES_FOR_SPREAD]).float()
    centre = typical.mean((0, 1))
    spread = (typical - centre).std()

    steps = math.ceil(_EPOCHS * sum(map(len, lessons)) / _AT_ONCE)
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / _WARM_UP_STEPS, 1, 1.5 * (1 - step / steps))
        )
        for optimiser in _optimisers(nn.ModuleList([network, as_claps]))
    ]
    for _, batch in zip(counting(range(steps), "Fitting the light model"), _batches(lessons), strict=False):
        features, tokens = network(_varied(batch["frames"]))
        loss = _feature_errors(features, batch["features"], prompts)
        loss += _TOKENS * functional.mse_loss(as_claps(tokens).float(), (batch["tokens"] - centre) / spread)
        loss.backward()
        for schedule in schedules:
            schedule.optimizer.step()
            schedule.optimizer.zero_grad()
            schedule.step()
    return network.as_encoder()


def _optimisers(module: nn.Module) -> list[torch.optim.Optimizer]:
    matrices, others = (
        [p for p in module.parameters() if (p.ndim == 2) == wanted] for wanted in (True, False)
    )
    return [Muon(matrices, _RATE, _DECAY, quickest_dtype()), torch.optim.Adam(others, _RATE)]


def _batches(lessons: Sequence[Heard]) -> Iterator[dict[str, Tensor]]:
    rng = np.random.default_rng(0)
    scenes = [(heard.arrays, number) for heard in lessons for number in range(len(heard))]
    while True:
        for indices in np.array_split(rng.permutation(len(scenes)), math.ceil(len(scenes) / _AT_ONCE)):
            chosen = [scenes[index] for index in indices]
            yield {
                name: torch.from_numpy(np.stack([own[name][number] for own, number in chosen])).float()
                for name in lessons[0].arrays
            }


def _varied(frames: Tensor) -> Tensor:
    """A moment sooner or later, and through another microphone, so that no scene is learnt by heart."""
    ripples = _RIPPLE_DB * torch.randn(len(frames), 1, _RIPPLES)
    response = functional.interpolate(ripples, frames.shape[-1], mode="linear")
    return frames.roll(int(torch.randint(-_JITTER_FRAMES, _JITTER_FRAMES + 1, ())), 1) + response


def _feature_errors(said: Tensor, taught: Tensor, prompts: Prompts) -> Tensor:
    def views(features: Tensor) -> tuple[Tensor, ...]:
        """With what the head goes by: the prompts that suit each span, and each class's lead."""
        meanings, details = features.split(MEANING_WIDTH, -1)
        suited = (SHARPNESS * meanings @ torch.tensor(prompts.vectors).T).log_softmax(-1)
        return meanings, details, suited, (suited.exp() @ torch.tensor(prompts.members)).sum(1).log()

    meanings, details, suited, leads = zip(views(said), views(taught), strict=True)
    classes = functional.binary_cross_entropy_with_logits(leads[0], leads[1].sigmoid(), reduction="none")
    return (
        (1 - (meanings[0] * meanings[1]).sum(-1)).mean()
        + _CLASSES * classes.sum(-1).mean()
        + _PROMPTS * functional.kl_div(*suited, reduction="none", log_target=True).sum(-1).mean()
        + _DETAILS * (details[0] - details[1]).square().sum(-1).mean()
    )

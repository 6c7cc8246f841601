"""The head in PyTorch, for fitting. `classify` is its ONNX twin."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tomli
import torch
from torch import Tensor, nn
from torch.nn import functional

from geoat_edge.core.labels import BUILT_IN_LABELS, ROAD_VEHICLES
from geoat_edge.model.starter.adapters import MEANING_WIDTH
from geoat_edge.model.starter.head import SHARPNESS
from geoat_edge.model.starter.weights import Weights
from geoat_train.data.clips import UNSURE
from geoat_train.starter.sounds import GROUPS
from geoat_train.starter.text import TextEncoder, unit

# Adam takes equal steps in every parameter; this sets how far one carries a bias.
_BIAS_STEP = 3.0
_TYPICAL_MATCH = 10.0
_MEMBERS = [[BUILT_IN_LABELS.index(label) for label in members] for members in GROUPS.values()]


@dataclass(frozen=True)
class Prompts:
    vectors: np.ndarray  # (prompts, MEANING_WIDTH)
    members: np.ndarray  # (prompts, labels): which describe each label

    @classmethod
    def encode(cls) -> "Prompts":
        texts = tomli.loads(Path(__file__).with_name("prompts.toml").read_text(encoding="utf-8"))
        encode = TextEncoder()
        classes = unit(np.stack([encode(texts["classes"][label]).mean(axis=0) for label in BUILT_IN_LABELS]))
        kinds = [(label, kind) for label, own in texts["kinds"].items() for kind in own]
        kinds += [("", sound) for sound in texts["others"]["sounds"]]
        owners = np.array([*BUILT_IN_LABELS, *(label for label, _ in kinds)])
        members = owners[:, None] == np.array(BUILT_IN_LABELS)
        members[np.isin(owners, ROAD_VEHICLES), BUILT_IN_LABELS.index("Road traffic")] = True
        return cls(np.vstack([classes, encode([kind for _, kind in kinds])]), members.astype(np.float32))

    def matches(self, features: Tensor) -> Tensor:
        """Of each span with each label's descriptions and, in a last column, with all prompts."""
        odds = (SHARPNESS * features[..., :MEANING_WIDTH].float() @ torch.tensor(self.vectors).T).exp()
        return (odds @ functional.pad(torch.tensor(self.members), (0, 1), value=1)).log()


class Scorer(nn.Module):
    """Scores each label twice: with its fitted weights, and from its descriptions alone."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.offsets = nn.Parameter(torch.zeros(width, len(BUILT_IN_LABELS)))
        self.biases = nn.Parameter(torch.zeros(len(BUILT_IN_LABELS)))
        self.mixes = nn.Parameter(torch.tensor([[0.0, 0.8, 0.2]] * 2))
        self.shared_bias = nn.Parameter(torch.full((2,), -1 / _BIAS_STEP))

    def forward(self, features: Tensor, matches: Tensor) -> tuple[Tensor, Tensor]:
        described, rivalled = matches[..., :-1], matches[..., -1:]
        fitted = described + SHARPNESS * features @ self.offsets
        return self._logits(fitted, rivalled, 0) + _BIAS_STEP * self.biases, self._logits(
            described, rivalled, 1
        )

    def _logits(self, match: Tensor, rivalled: Tensor, way: int) -> Tensor:
        lead = match - rivalled
        evidence = torch.stack([lead[:, 0], lead.logsumexp(1), match.logsumexp(1) - _TYPICAL_MATCH], -1)
        return evidence @ self.mixes[way] + _BIAS_STEP * self.shared_bias[way]

    @torch.no_grad()
    def arrays(self, prompts: Prompts, fitted: np.ndarray) -> Weights:
        """As `Head` keeps them. `fitted` marks the labels that have sounds."""
        mixes = self.mixes.detach().numpy()
        shared = _BIAS_STEP * self.shared_bias.detach().numpy() - _TYPICAL_MATCH * mixes[:, 2]
        return {
            "prompts": prompts.vectors,
            "members": prompts.members,
            "rivals": np.ones_like(prompts.members),
            "weights": SHARPNESS * self.offsets.detach().numpy() * fitted,
            "mix": np.where(fitted, mixes[0, :, None], mixes[1, :, None]),
            "bias": np.where(fitted, shared[0] + _BIAS_STEP * self.biases.detach().numpy(), shared[1]),
            "text_mix": mixes[1].copy(),
            "text_bias": np.asarray(shared[1]),
        }


def errors(logits: Tensor, targets: Tensor, fitted: Tensor) -> Tensor:
    """The loss of each scene in each of COLUMNS. Only `fitted` labels count."""
    counted = logits.masked_fill(~fitted, -30)
    groups = torch.stack([counted[:, members].logsumexp(1) for members in _MEMBERS], 1)
    each = functional.binary_cross_entropy_with_logits(
        torch.cat([counted, groups], 1), targets.clamp(min=0).float(), reduction="none"
    )
    return each * (targets != UNSURE)

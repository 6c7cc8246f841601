"""The light model's encoder in PyTorch, for fitting. `Light.span_features` is its ONNX twin."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from geoat_edge.model.starter.adapters import DETAIL_WIDTH, MEANING_WIDTH
from geoat_edge.model.starter.hearing import HEARD_MELS
from geoat_edge.model.starter.light.encoder import (
    OVERLAP,
    PATCH,
    PATCH_WIDTH,
    SPREAD_DB,
    STAGES,
    TOKEN_WIDTH,
    TYPICAL_DB,
    Light,
    token_means,
)

_DETECTORS = 768
_QUIET_START = 0.1  # a layer that adds little at first learns sooner


class Convolution(nn.Linear):
    """Over (scenes, bands, times, channels), in their type. Its weight is a matrix, as Muon wants it."""

    def __init__(self, inputs: int, outputs: int, kernel: tuple[int, int] = (1, 1), step: int = 1) -> None:
        super().__init__(inputs * kernel[0] * kernel[1], outputs)
        self.kernel, self.step = kernel, step

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
        if self.kernel == (1, 1):
            return functional.linear(x, weight, bias)
        weight = weight.view(len(weight), *self.kernel, -1).permute(0, 3, 1, 2)
        edges = [(size - self.step) // 2 for size in self.kernel]
        return functional.conv2d(x.permute(0, 3, 1, 2), weight, bias, self.step, edges).permute(0, 2, 3, 1)


class Layer(nn.Module):
    def __init__(self, width: int, kernel: tuple[int, int], hidden: int) -> None:
        super().__init__()
        self.widen, self.narrow = Convolution(width, hidden, kernel), Convolution(hidden, width)
        self.narrow.weight.data *= _QUIET_START

    def forward(self, x: Tensor) -> Tensor:
        return x + self.narrow(self.widen(_norm(x)).relu())


class Stage(nn.Module):
    def __init__(self, number: int) -> None:
        super().__init__()
        width, layers = STAGES[number]
        self.merge = Convolution(STAGES[number - 1][0] if number else PATCH_WIDTH, width, (2, 2), 2)
        self.bands = nn.Parameter(torch.zeros(HEARD_MELS // PATCH // 2 ** (number + 1), 1, width))
        self.layers = nn.Sequential(*(Layer(width, *layer) for layer in layers))

    def forward(self, x: Tensor) -> Tensor:
        return _norm(self.layers(self.merge(x) + self.bands.to(x.dtype)))


class LightNetwork(nn.Module):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        side = PATCH + 2 * OVERLAP
        self.embed = Convolution(1, PATCH_WIDTH, (side, side), PATCH)
        self.stages = nn.Sequential(*map(Stage, range(len(STAGES))))
        self.detect = Convolution(TOKEN_WIDTH, _DETECTORS)
        self.describe = nn.Linear(_DETECTORS, MEANING_WIDTH + DETAIL_WIDTH)
        self.means = torch.tensor(token_means(), dtype=dtype)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Levelled frames in. The spans' features and the last stage's tokens out."""
        x = ((frames - TYPICAL_DB) / SPREAD_DB).to(self.means.dtype).transpose(1, 2).contiguous()
        tokens = self.stages(self.embed(x[..., None]).relu()).flatten(1, 2)
        spans = (self.means @ self.detect(tokens).relu()).float()
        meaning, details = self.describe(spans).split(MEANING_WIDTH, -1)
        return torch.cat([functional.normalize(meaning, dim=-1), details], -1), tokens

    def as_encoder(self) -> Light:
        return Light({name: tensor.numpy().copy() for name, tensor in self.state_dict().items()})


def _norm(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:])

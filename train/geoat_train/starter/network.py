"""The encoder's last stage and the adapters in PyTorch, for fitting. `span_features` is their ONNX twin."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from geoat_edge.model.starter.adapters import Adapters, span_means
from geoat_edge.model.starter.encoder import (
    HEAD_WIDTH,
    LAST_BLOCKS,
    LAST_WINDOW,
    WIDTH,
    WINDOW,
    attention_bias,
)
from geoat_edge.model.starter.weights import Weights, under
from geoat_train.starter.sounds import counting

RANK, MIXER_WIDTH, AT_ONCE = 16, 128, 24
_DROPOUT = 0.3
# Adam takes equal steps in every parameter; these set how far a step carries.
_MIXER_IN, _MIXER_OUT = 1.5, 0.3


class Frozen(nn.Module):
    def __init__(self, weights: Weights, name: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.name = name
        self.weight, self.bias = (
            torch.tensor(weights[f"{name}.{part}"], dtype=dtype) for part in ("weight", "bias")
        )


class Norm(Frozen):
    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, (WIDTH,), self.weight, self.bias)


class LowRank(Frozen):
    """A frozen linear layer with a low-rank update."""

    def __init__(self, weights: Weights, name: str, dtype: torch.dtype) -> None:
        super().__init__(weights, name, dtype)
        outputs, inputs = self.weight.shape
        self.down = nn.Parameter(torch.randn(RANK, inputs) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(outputs, RANK))

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(0, 1)
        y = functional.linear(flat, self.weight, self.bias)
        return y.addmm_(flat @ self.down.to(x.dtype).T, self.up.to(x.dtype).T).unflatten(0, x.shape[:2])


class Block(nn.Module):
    def __init__(self, weights: Weights, prefix: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.before, self.after = (
            Norm(weights, f"{prefix}layernorm_{at}", dtype) for at in ("before", "after")
        )
        self.inputs = nn.ModuleList(
            LowRank(weights, f"{prefix}attention.self.{name}", dtype) for name in ("query", "key", "value")
        )
        self.attended, self.widen, self.narrow = (
            LowRank(weights, f"{prefix}{name}.dense", dtype)
            for name in ("attention.output", "intermediate", "output")
        )
        self.bias = torch.tensor(
            attention_bias(under(weights, prefix), LAST_WINDOW, WINDOW), dtype=dtype
        ).contiguous()

    def forward(self, x: Tensor) -> Tensor:
        normed = self.before(x)
        query, key, value = (
            layer(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2) for layer in self.inputs
        )
        attention = functional.scaled_dot_product_attention(query, key, value, self.bias)
        x = x + self.attended(attention.transpose(1, 2).flatten(2))
        return x + self.narrow(functional.gelu(self.widen(self.after(x))))


class Network(nn.Module):
    def __init__(self, weights: Weights, dtype: torch.dtype, mixer_width: int = MIXER_WIDTH) -> None:
        """`weights` are pruned."""
        super().__init__()
        self.last_stage = nn.Sequential(
            *(Block(weights, prefix, dtype) for prefix in LAST_BLOCKS), Norm(weights, "norm", dtype)
        )
        first, second = (LowRank(weights, f"audio_projection.linear{number}", dtype) for number in (1, 2))
        self.project = nn.Sequential(first, nn.ReLU(), second)
        self.mixer_in = nn.Parameter(torch.randn(mixer_width, 2 * WIDTH) / (2 * WIDTH) ** 0.5)
        self.mixer_out = nn.Parameter(torch.zeros(WIDTH, mixer_width))
        self.means = torch.tensor(span_means(), dtype=dtype)

    def forward(self, early: Tensor) -> tuple[Tensor, Tensor]:
        """The early stages' tokens in. For each span, its unit vector and its mean tokens out."""
        early = early.to(self.means.dtype)
        late = self.means @ self.last_stage(early)
        both = torch.cat([late, self.means @ functional.layer_norm(early, (WIDTH,))], -1)
        kept = functional.dropout(torch.full_like(both[:, :1], _MIXER_IN), _DROPOUT, self.training)
        hidden = functional.gelu((both * kept) @ self.mixer_in.to(both.dtype).T)
        x = late + _MIXER_OUT * hidden @ self.mixer_out.to(both.dtype).T
        return functional.normalize(self.project(x).float(), dim=-1), both

    @torch.no_grad()
    def arrays(self) -> Weights:
        """As `Adapters` keeps them."""
        tensors = {"mixer.in": _MIXER_IN * self.mixer_in, "mixer.out": _MIXER_OUT * self.mixer_out}
        for layer in self.modules():
            if isinstance(layer, LowRank):
                tensors |= {f"up.{layer.name}": layer.up, f"down.{layer.name}": layer.down}
        return {name: tensor.detach().numpy().copy() for name, tensor in tensors.items()}


@torch.no_grad()
def adapted(weights: Weights, adapters: Adapters) -> Network:
    mixer_in, mixer_out = (torch.tensor(adapters.arrays[name]) for name in ("mixer.in", "mixer.out"))
    network = Network(adapters.adapt(weights), quickest_dtype(), len(mixer_in)).eval()
    network.mixer_in.copy_(mixer_in / _MIXER_IN)
    network.mixer_out.copy_(mixer_out / _MIXER_OUT)
    return network


@torch.no_grad()
def features_of(weights: Weights, adapters: Adapters, tokens: np.ndarray) -> Tensor:
    """(scenes, spans, features), from the early stages' tokens."""
    network = adapted(weights, adapters)
    weight, bias = (torch.tensor(adapters.arrays[f"details.{part}"]) for part in ("weight", "bias"))
    parts = []
    for start in counting(range(0, len(tokens), AT_ONCE), "Describing scenes"):
        meanings, means = network(torch.tensor(tokens[start : start + AT_ONCE]))
        details = functional.linear(means.float(), weight, bias)
        parts.append(torch.cat([meanings, details], -1).half())
    return torch.cat(parts)


def quickest_dtype() -> torch.dtype:
    """bfloat16 is four times quicker where the processor has it, and many times slower where it does not."""
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32

"""The encoder's last stage and the head in PyTorch, for fitting. `classify` is their ONNX twin."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from geoat_edge.model.starter.encoder import (
    HEAD_WIDTH,
    LAST_BLOCKS,
    LAST_WINDOW,
    WIDTH,
    WINDOW,
    attention_bias,
)
from geoat_edge.model.starter.head import SHARPNESS, span_means
from geoat_edge.model.starter.weights import Weights, under

RANK, MIXER_WIDTH = 16, 128
_DROPOUT = 0.3
# Adam takes equal steps in every parameter; these set how far a step carries.
_MIXER_IN, _MIXER_OUT, _BIAS_STEP = 1.5, 0.3, 3.0
_TYPICAL_MATCH = 10.0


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
    def __init__(self, weights: Weights, classes: np.ndarray, others: np.ndarray, dtype: torch.dtype) -> None:
        """`weights` are pruned. `classes` and `others` are text vectors."""
        super().__init__()
        self.last_stage = nn.Sequential(
            *(Block(weights, prefix, dtype) for prefix in LAST_BLOCKS), Norm(weights, "norm", dtype)
        )
        first, second = (LowRank(weights, f"audio_projection.linear{number}", dtype) for number in (1, 2))
        self.project = nn.Sequential(first, nn.ReLU(), second)
        self.mixer_in = nn.Parameter(torch.randn(MIXER_WIDTH, 2 * WIDTH) / (2 * WIDTH) ** 0.5)
        self.mixer_out = nn.Parameter(torch.zeros(WIDTH, MIXER_WIDTH))
        self.means = torch.tensor(span_means(), dtype=dtype)
        self.classes, self.rivals = torch.tensor(classes), torch.tensor(np.vstack([classes, others]))
        self.offsets = nn.Parameter(torch.zeros_like(self.classes))
        self.biases = nn.Parameter(torch.zeros(len(classes)))
        self.mix = nn.Parameter(torch.tensor([0.0, 0.8, 0.2]))
        self.shared_bias = nn.Parameter(torch.tensor(-1 / _BIAS_STEP))

    def embed(self, early: Tensor) -> Tensor:
        """The early stages' tokens in; a unit vector for each span out."""
        early = early.to(self.means.dtype)
        late = self.means @ self.last_stage(early)
        both = _MIXER_IN * torch.cat([late, self.means @ functional.layer_norm(early, (WIDTH,))], -1)
        both = both * functional.dropout(torch.ones_like(both[:, :1]), _DROPOUT, self.training)
        hidden = functional.gelu(both @ self.mixer_in.to(both.dtype).T)
        x = late + _MIXER_OUT * hidden @ self.mixer_out.to(both.dtype).T
        return functional.normalize(self.project(x).float(), dim=-1)

    def logits(self, spans: Tensor, text_only: bool = False) -> Tensor:
        match = SHARPNESS * spans @ (self.classes if text_only else self.classes + self.offsets).T
        lead = match - (SHARPNESS * spans @ self.rivals.T).logsumexp(-1, keepdim=True)
        evidence = torch.stack([lead[:, 0], lead.logsumexp(1), match.logsumexp(1) - _TYPICAL_MATCH], -1)
        return evidence @ self.mix + _BIAS_STEP * (self.shared_bias + (0 if text_only else self.biases))

    @torch.no_grad()
    def arrays(self) -> Weights:
        """As `Head` keeps them."""
        text_bias = _BIAS_STEP * self.shared_bias - _TYPICAL_MATCH * self.mix[2]
        tensors = {
            "mixer.in": _MIXER_IN * self.mixer_in,
            "mixer.out": _MIXER_OUT * self.mixer_out,
            "vectors": self.classes + self.offsets,
            "rivals": self.rivals,
            "contests": torch.ones(len(self.rivals), len(self.classes)),
            "mix": self.mix[:, None],
            "bias": text_bias + _BIAS_STEP * self.biases,
            "text_bias": text_bias,
        }
        for layer in self.modules():
            if isinstance(layer, LowRank):
                tensors |= {f"up.{layer.name}": layer.up, f"down.{layer.name}": layer.down}
        return {name: tensor.detach().numpy().copy() for name, tensor in tensors.items()}

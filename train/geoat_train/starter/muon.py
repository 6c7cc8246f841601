"""The Muon optimiser (K. Jordan and others), which teaches matrices more in a step than Adam does.

PyTorch's own always works in bfloat16, and so takes 7 s a step on a processor without it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_ROUNDS, _POLYNOMIAL = 5, (3.4445, -4.7750, 2.0315)
_ADAMS_RMS = 0.2  # so that a rate means what it does for Adam


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], rate: float, decay: float, dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": rate})
        self._decay, self._dtype = decay, dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            mean = self.state[matrix].setdefault("mean", torch.zeros_like(matrix))
            ahead = matrix.grad.lerp(mean.lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM)
            length = group["lr"] * _ADAMS_RMS * max(matrix.shape) ** 0.5
            matrix.mul_(1 - group["lr"] * self._decay).sub_(_orthogonal(ahead.to(self._dtype)), alpha=length)


def _orthogonal(x: Tensor) -> Tensor:
    """Nearly so, by Newton and Schulz's iteration."""
    if x.shape[0] > x.shape[1]:
        return _orthogonal(x.T).T
    (first, third, fifth), x = _POLYNOMIAL, x / x.norm().clamp(min=1e-7)
    for _ in range(_ROUNDS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), x, beta=first)
    return x

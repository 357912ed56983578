"""Muon (Jordan et al. 2024), which in a short run learns far more than Adam does."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from priorseg.runtime import fastest_precision

# Of the odd polynomial that, repeated, takes every singular value near to 1.
_NEWTON_SCHULZ, _REPEATS = (3.4445, -4.7750, 2.0315), 5
_ADAMS_STEP = 0.2  # its root mean square, in rates
_THINNEST = 16


class Muon(torch.optim.AdamW):
    """A layer's step is its momentum made orthogonal, at the size that AdamW's would have.

    torch's own takes no convolutions. Biases, norms and thin layers get AdamW, whose arguments
    this takes.

    Args:
        largest: a layer with more weights than this gets AdamW too, which is cheaper.
    """

    def __init__(
        self,
        params: Iterable[dict[str, Any]],
        momentum: float = 0.9,
        largest: int = 10**6,
        **adamw: Any,
    ) -> None:
        super().__init__(params, **adamw)
        self.momentum, self.largest = momentum, largest
        # Or float16's scaler would leave it to the optimiser to skip a step that overflowed.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in filter(self._suits, group["params"]):
                self._move(weight, weight.grad, group["lr"], group["weight_decay"])
                weight.grad = None  # so that AdamW passes it over
        super().step()

    def _suits(self, weight: Any) -> bool:
        if weight.grad is None or weight.dim() < 2 or weight.numel() > self.largest:
            return False
        return min(weight.shape[:2]) >= _THINNEST

    def _move(self, weight: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        state = self.state[weight]
        if not state:  # AdamW looks for a "step" in every state that it loads.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        average = state["momentum"].lerp_(gradient, 1 - self.momentum)
        # In this order, a channels-last kernel is a matrix without a copy.
        ahead, own = (x.movedim(1, -1) for x in (gradient.lerp_(average, self.momentum), weight))
        change = orthogonalized(ahead.flatten(1))
        size = rate * _ADAMS_STEP * math.sqrt(max(change.shape))
        own.mul_(1 - rate * decay).sub_(change.reshape(own.shape), alpha=size)


def orthogonalized(matrix: Tensor) -> Tensor:
    """(m, n) -> (m, n) with the same singular vectors, and singular values near 1."""
    a, b, c = _NEWTON_SCHULZ
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if is_tall else matrix
    x = x / (x.norm() + 1e-12)
    if fastest_precision(x.device) == "bfloat16":
        x = x.bfloat16()
    for _ in range(_REPEATS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.T if is_tall else x

"""GLRDN: graph Laplacian regularisation on differences of neighbouring pixels (thesis 5.2).

With y a mask's probabilities, t its target, r = y - t, and M its count of pixels:

    loss = sum over 4-neighbour pairs (u, v) of (r_u - r_v)^2 / M  =  r' L r / M
"""

import torch
from torch import Tensor, nn

from priorseg.errors import require_choice
from priorseg.ops.losses import in_float32
from priorseg.ops.timing import Onset


class GLRDN(nn.Module):
    """A loss term for any mask head. It has no weights and no part in inference.

    Args:
        kind: "l2" as above; "l1" takes absolute differences; "glr" takes r = y.
        weight: in the equation's units, whatever the batch size.
        start_fraction: the term is zero for this share of `max_iter`, going by the iteration
            in Detectron2's `EventStorage`.
    """

    def __init__(
        self, kind: str = "l2", weight: float = 10.0, start_fraction: float = 0.0, max_iter: int = 0
    ) -> None:
        super().__init__()
        require_choice("GLRDN's kind", kind, ["l2", "l1", "glr"])
        self.kind, self.weight = kind, weight
        self.onset = Onset(start_fraction, max_iter)

    def forward(
        self, probabilities: Tensor, targets: Tensor, sizes: Tensor | None = None
    ) -> Tensor:
        """(N, h, w) probabilities and targets -> each mask's loss, (N,).

        Args:
            sizes: (N, 2) heights and widths, where the masks are padded beyond them.
        """
        if not self.onset.reached():
            return probabilities.new_zeros(len(probabilities)).float()
        residual = probabilities.float()
        if self.kind != "glr":
            residual = residual - targets.float()
        rows, columns = (torch.arange(x, device=residual.device) for x in residual.shape[1:])
        height, width = residual.shape[1:] if sizes is None else sizes[:, :, None].unbind(1)
        rows, columns = (
            (x < y).float().expand(len(residual), -1) for x, y in ((rows, height), (columns, width))
        )
        down = self._sum(residual.diff(dim=1), rows[:, 1:], columns)
        across = self._sum(residual.diff(dim=2), rows, columns[:, 1:])
        return self.weight * (down + across) / (rows.sum(1) * columns.sum(1)).clamp(min=1)

    def _sum(self, steps: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """Of the (N, h, w) steps' penalties, over the (N, h) rows and (N, w) columns that are 1."""
        penalties = steps.abs() if self.kind == "l1" else steps.square()
        with in_float32(steps):
            return ((rows[:, None] @ penalties)[:, 0] * columns).sum(1)

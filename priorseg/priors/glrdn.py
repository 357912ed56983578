"""GLRDN: graph Laplacian regularisation on differences of neighbouring pixels (thesis 5.2).

With y a mask's probabilities, t its target, r = y - t, and M its count of pixels:

    loss = sum over 4-neighbour pairs (u, v) of (r_u - r_v)^2 / M  =  r' L r / M
"""

from torch import Tensor, nn

from priorseg.errors import require_choice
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

    def forward(self, probabilities: Tensor, targets: Tensor) -> Tensor:
        """(N, h, w) probabilities and targets, without padding -> each mask's loss, (N,)."""
        if not self.onset.reached():
            return probabilities.new_zeros(len(probabilities)).float()
        residual = probabilities.float()
        if self.kind != "glr":
            residual = residual - targets.float()
        penalty = Tensor.abs if self.kind == "l1" else Tensor.square
        down, across = (penalty(residual.diff(dim=axis)).sum((1, 2)) for axis in (1, 2))
        return (down + across) * (self.weight / max(residual.shape[1] * residual.shape[2], 1))

"""SGFEM, the sub-grid feature extractor, and its auxiliary loss (thesis 3.2.2-3.2.4).

Each level but the finest also reads the next finer map, moved by one of its cells, that is, by
half a cell of its own. The thesis folds that map's four phases into channels, concatenates them
with the tower's output, and applies a 3x3. That is the host's own 3x3 plus one 6x6 convolution
of stride 2 on the finer map, so SGFEM is a residual that a dense head adds to its predictions.

Letters: B images, C channels, K classes, P points.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from priorseg.errors import UserError, require_choice
from priorseg.ops.conv import normal_start, same_conv
from priorseg.ops.grids import Points, flatten_levels, pyramid_points
from priorseg.ops.losses import FOCAL_BIAS, count_positives, focal_loss, in_float32


class SubGrid(NamedTuple):
    """Each list has an entry for every level but the finest."""

    residuals: dict[str, list[Tensor]]  # by output: (B, its channels, H, W) at the level's size
    embeddings: list[Tensor]  # (B, C, H', W') at the finer level's size


class SGFEM(nn.Module):
    """
    Args:
        in_channels: of the pyramid.
        outputs: the name and channel count of each prediction to fuse (table 3.5). A count
            of 0 leaves that one out.
        num_classes: of the auxiliary classifier.
        depth: how many 5x5 convolutions embed the finer map.
        kernel_size: of the host's predictors, 3 or 1.
        aux_weight: lambda of equation 3.3 (table 3.6).
    """

    def __init__(
        self,
        *,
        in_channels: int,
        outputs: Mapping[str, int],
        num_classes: int,
        depth: int = 1,
        kernel_size: int = 3,
        norm_groups: int = 32,
        aux_weight: float = 1.0,
    ) -> None:
        super().__init__()
        if depth < 1:
            raise UserError(f"SGFEM's depth is {depth}, but must be at least 1.")
        if in_channels % norm_groups:
            raise UserError(f"SGFEM's norm_groups ({norm_groups}) must divide {in_channels}.")
        require_choice("SGFEM's kernel_size", kernel_size, [1, 3])
        self.aux_weight, self.margin = aux_weight, kernel_size - 1
        self.convs = nn.ModuleList(
            nn.Conv2d(in_channels, in_channels, 5, padding=2, bias=False) for _ in range(depth)
        )
        self.norms = nn.ModuleList(nn.GroupNorm(norm_groups, in_channels) for _ in range(depth))
        self.fusion = nn.ModuleDict(
            {
                name: nn.Conv2d(in_channels, channels, 2 * kernel_size, stride=2, bias=False)
                for name, channels in outputs.items()
                if channels
            }
        )
        self.aux_classifier = nn.Conv2d(
            in_channels, num_classes, kernel_size, padding=kernel_size // 2
        )
        for layer in self.convs:
            normal_start(layer)
        normal_start(self.aux_classifier, bias=FOCAL_BIAS)
        # From zero, so that adding SGFEM to a trained model changes none of its predictions.
        for weight in self.fusion.parameters():
            nn.init.zeros_(weight)

    def forward(self, features: Sequence[Tensor]) -> SubGrid:
        """`features` are the pyramid's (B, C, H, W) maps, finest first."""
        maps = [F.pad(x[..., 1:, 1:], (0, 1, 0, 1)) for x in features[:-1]]
        for weight, norm in zip(self.convs.parameters(), self.norms, strict=True):
            maps = [norm(x).relu_() for x in same_conv(maps, weight, None)]
        # The margin is the predictor's padding; one more cell makes an odd size even.
        padded = [F.pad(x, (self.margin, self.margin + 1) * 2) for x in maps]
        return SubGrid(
            {name: [conv(x) for x in padded] for name, conv in self.fusion.items()}, maps
        )

    def aux_logits(self, sub_grid: SubGrid) -> list[Tensor]:
        """(B, K, H' - 1, W' - 1) a level: the row and column that the move padded are left out."""
        weight, bias = self.aux_classifier.weight, self.aux_classifier.bias
        return [x[..., :-1, :-1] for x in same_conv(sub_grid.embeddings, weight, bias)]

    def aux_loss(
        self, sub_grid: SubGrid, strides: Sequence[int], label: Callable[[Points], Tensor]
    ) -> Tensor:
        """Equation 3.2, times its weight.

        Args:
            strides: of every level of the pyramid.
            label: the host's assignment, from points to (B, P) classes or `BACKGROUND`.
        """
        logits = self.aux_logits(sub_grid)
        finer = pyramid_points(logits, strides[:-1])
        # Cell j holds the finer map's cell j + 1, and serves the coarser level's objects.
        points = Points(finer.xy + finer.strides[:, None], finer.strides * 2, finer.levels + 1)
        with in_float32(finer.xy):
            labels = label(points)
            loss = focal_loss(flatten_levels(logits), labels) / count_positives(labels)
        return self.aux_weight * loss

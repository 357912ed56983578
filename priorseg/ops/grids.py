"""The points of a feature pyramid, laid out as one list: level by level, row by row.

Letters: B images, C channels, P points over all levels, N chosen points.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Points(NamedTuple):
    xy: Tensor  # (P, 2) in input pixels
    strides: Tensor  # (P,)
    levels: Tensor  # (P,) int64, 0 for the finest

    def take(self, index: Tensor) -> "Points":
        return Points(self.xy[index], self.strides[index], self.levels[index])

    def boxes(self, distances: Tensor) -> Tensor:
        """(..., P, 4) distances (l, t, r, b) from the points -> XYXY boxes."""
        return torch.cat([self.xy - distances[..., :2], self.xy + distances[..., 2:]], dim=-1)


def cell_centers(feature_map: Tensor, stride: int) -> Tensor:
    """(x, y) = (j + 1/2) * stride for each cell of a (..., H, W) map: (H*W, 2), float32."""
    rows = torch.arange(feature_map.shape[-2], device=feature_map.device)
    columns = torch.arange(feature_map.shape[-1], device=feature_map.device)
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return (torch.stack([x, y], dim=-1).flatten(0, 1).float() + 0.5) * stride


def pyramid_points(maps: Sequence[Tensor], strides: Sequence[int]) -> Points:
    centers = [cell_centers(x, stride) for x, stride in zip(maps, strides, strict=True)]
    ones = [torch.ones_like(xy[:, 0]) for xy in centers]
    return Points(
        torch.cat(centers),
        torch.cat([one * stride for one, stride in zip(ones, strides, strict=True)]),
        torch.cat([one.long() * level for level, one in enumerate(ones)]),
    )


def flatten_levels(maps: Sequence[Tensor]) -> Tensor:
    """(B, C, H, W) maps -> (B, P, C)."""
    return torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in maps], dim=1)


def patches_at(maps: Sequence[Tensor], images: Tensor, points: Tensor) -> Tensor:
    """The zero-padded 3x3 neighbourhoods of N points, given as (N,) indices: (N, 9, C)."""
    heights, widths = (
        torch.stack([points.new_ones(()) * x.shape[axis] for x in maps]) for axis in (2, 3)
    )
    ends = (heights * widths).cumsum(0)
    level = (points[:, None] >= ends).sum(1, keepdim=True)
    height, width = heights[level], widths[level]
    cell = points[:, None] - ends[level] + height * width
    nine = torch.arange(9, device=points.device)
    down, across = nine // 3 - 1, nine % 3 - 1
    row, column = cell // width + down, cell % width + across
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    chosen = (points[:, None] + down * width + across) * inside
    return flatten_levels(maps)[images[:, None], chosen] * inside[..., None]

"""The controller, and the masks that its kernels draw.

Letters: B images, N instances, C channels of mask features, h x w their size.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import roi_align

from priorseg.ops.conv import normal_start
from priorseg.ops.dynamic_conv import dynamic_mask_logits, kernel_sizes, window_mask_logits
from priorseg.ops.grids import Points, patches_at
from priorseg.ops.masks import MASK_STRIDE
from priorseg.ops.resampling import aligned_upsample


class _Controlled(nn.Module):
    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.controller = nn.Conv2d(in_channels, sum(kernel_sizes(channels)), 3, padding=1)
        normal_start(self.controller)

    def kernels(self, box_tower: Sequence[Tensor], images: Tensor, points: Tensor) -> Tensor:
        """The controller at N points alone, given as (N,) indices: (N, 169), float32."""
        patches = patches_at(box_tower, images, points).flatten(1).float()
        weight = self.controller.weight.permute(0, 2, 3, 1).flatten(1)
        return F.linear(patches, weight, self.controller.bias)


class DynamicMaskHead(_Controlled):
    """Draws each mask over the whole image.

    Args:
        channels: of the mask branch's output.
        reach: relative coordinates are divided by this many strides of the instance's level.
    """

    def __init__(self, *, in_channels: int, channels: int = 8, reach: float = 8.0) -> None:
        super().__init__(in_channels, channels)
        self.reach = reach

    def forward(
        self, features: Tensor, stride: int, images: Tensor, kernels: Tensor, points: Points
    ) -> Tensor:
        """(B, C, h, w) features at `stride` -> N masks' probabilities at stride 4."""
        reaches = self.reach * points.strides
        logits = dynamic_mask_logits(features.float(), stride, images, kernels, points.xy, reaches)
        return aligned_upsample(logits, stride // MASK_STRIDE).sigmoid()


class WindowMaskHead(_Controlled):
    """Draws each mask in a window around its box, so it need not learn to ignore what is far off.

    Args:
        channels: of the mask branch's output.
        cells: M, along each side of a window.
        margin: a window is this share larger than its box, and a cell of the features more.
    """

    def __init__(
        self, *, in_channels: int, channels: int = 8, cells: int = 32, margin: float = 0.15
    ) -> None:
        super().__init__(in_channels, channels)
        self.cells, self.margin = cells, margin
        # All instances start with one working network. From zeros, three layers barely learn.
        weights = self.controller.get_parameter("bias")[: sum(kernel_sizes(channels)[:3])]
        nn.init.normal_(weights, std=channels**-0.5)

    def windows(self, boxes: Tensor) -> Tensor:
        """(N, 4) XYXY -> (N, 4) XYXY."""
        spare = ((boxes[:, 2:] - boxes[:, :2]) * self.margin + MASK_STRIDE) / 2
        return boxes + torch.cat([-spare, spare], dim=1)

    def forward(self, features: Tensor, images: Tensor, kernels: Tensor, windows: Tensor) -> Tensor:
        """(B, C, h, w) features at stride 4 -> (N, M, M) logits."""
        regions = torch.cat([images[:, None].float(), windows], dim=1)
        crops = roi_align(features.float(), regions, self.cells, 1 / MASK_STRIDE, 1, aligned=True)
        return window_mask_logits(crops, kernels)

"""The controller, and the masks that its kernels draw.

Letters: B images, N instances, C channels of mask features, h x w their size.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from priorseg.ops.conv import normal_start
from priorseg.ops.dynamic_conv import dynamic_mask_logits, kernel_sizes
from priorseg.ops.grids import Points, patches_at
from priorseg.ops.masks import MASK_STRIDE
from priorseg.ops.resampling import aligned_upsample


class DynamicMaskHead(nn.Module):
    """
    Args:
        channels: of the mask branch's output.
        reach: relative coordinates are divided by this many strides of the instance's level.
    """

    def __init__(self, *, in_channels: int, channels: int = 8, reach: float = 8.0) -> None:
        super().__init__()
        self.reach = reach
        self.controller = nn.Conv2d(in_channels, sum(kernel_sizes(channels)), 3, padding=1)
        normal_start(self.controller)

    def kernels(self, box_tower: Sequence[Tensor], images: Tensor, points: Tensor) -> Tensor:
        """The controller at N points alone, given as (N,) indices: (N, 169), float32."""
        patches = patches_at(box_tower, images, points).flatten(1).float()
        weight = self.controller.weight.permute(0, 2, 3, 1).flatten(1)
        return F.linear(patches, weight, self.controller.bias)

    def forward(
        self, features: Tensor, stride: int, images: Tensor, kernels: Tensor, points: Points
    ) -> Tensor:
        """(B, C, h, w) features at `stride` -> N masks' probabilities at stride 4."""
        reaches = self.reach * points.strides
        logits = dynamic_mask_logits(features.float(), stride, images, kernels, points.xy, reaches)
        return aligned_upsample(logits, stride // MASK_STRIDE).sigmoid()

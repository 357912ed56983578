"""The features that every instance's mask is drawn from."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from detectron2.layers import get_norm
from torch import Tensor, nn

from priorseg.modeling.layers import Conv2d, conv_block
from priorseg.ops.resampling import aligned_upsample


class MaskBranch(nn.Module):
    """Sums the three finest levels at the finest stride, and reduces them to a few channels."""

    def __init__(
        self,
        *,
        in_channels: int,
        channels: int = 128,
        depth: int = 4,
        out_channels: int = 8,
        norm: str = "BN",
    ) -> None:
        super().__init__()

        def block(inputs: int) -> Conv2d:
            layer = conv_block(inputs, channels, get_norm(norm, channels), bias=False)
            nn.init.kaiming_uniform_(layer.weight, a=1)
            return layer

        self.refine = nn.ModuleList(block(in_channels) for _ in range(3))
        self.tower = nn.Sequential(*(block(channels) for _ in range(depth)))
        self.output = Conv2d(channels, out_channels, 1)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        """The pyramid's (B, C, H, W) maps -> (B, out_channels, H, W) at the finest's size."""
        x = self.refine[0](features[0])
        for level in (1, 2):
            x = x + aligned_upsample(self.refine[level](features[level]), 2**level)
        return self.output(self.tower(x.contiguous(memory_format=torch.channels_last)))


class DetailBranch(nn.Module):
    """Joins the finest level's meaning to the backbone's edges, at stride 4."""

    def __init__(self, *, in_channels: int, channels: int, out_channels: int = 8) -> None:
        super().__init__()
        self.reduce = conv_block(in_channels, channels, get_norm("BN", channels), bias=False)
        self.refine = conv_block(channels, channels, get_norm("BN", channels), bias=False)
        self.output = Conv2d(
            channels, out_channels, 1, norm=get_norm("BN", out_channels), bias=False
        )

    def forward(self, finest: Tensor, detail: Tensor) -> Tensor:
        """(B, C, H, W) and (B, channels, 2H, 2W) -> (B, out_channels, 2H, 2W)."""
        meaning = F.interpolate(self.reduce(finest), scale_factor=2)
        return self.output(self.refine((meaning + detail).relu_()))

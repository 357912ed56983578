"""YOLOX's backbone and pyramid (Ge et al. 2021): CSPDarknet, and the PAFPN on top of it.

Letters: B images, C channels, H x W a map.
"""

import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from torch import Tensor, nn

from priorseg.modeling.layers import Conv2d


def silu_conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> Conv2d:
    norm = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03)
    return Conv2d(
        inputs, outputs, kernel, stride, kernel // 2, bias=False, norm=norm, activation=F.silu
    )


def level_channels(width: int) -> list[int]:
    """At strides 8, 16 and 32."""
    return [4 * width, 8 * width, 16 * width]


class CSPLayer(nn.Module):
    """Half of the channels go through the blocks, and half go around them."""

    def __init__(self, inputs: int, outputs: int, depth: int, residual: bool) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.entry, self.bypass = silu_conv(inputs, half), silu_conv(inputs, half)
        self.blocks = nn.ModuleList(
            nn.Sequential(silu_conv(half, half), silu_conv(half, half, 3)) for _ in range(depth)
        )
        self.exit = silu_conv(2 * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = self.entry(x)
        for block in self.blocks:
            y = y + block(y) if self.residual else block(y)
        return self.exit(torch.cat([y, self.bypass(x)], dim=1))


class SpatialPyramidPooling(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.entry = silu_conv(channels, channels // 2)
        self.exit = silu_conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.entry(x)]
        # Pooling a pooled map again gives the windows of 5, 9 and 13 cells.
        for _ in range(3):
            maps.append(F.max_pool2d(maps[-1], 5, stride=1, padding=2))
        return self.exit(torch.cat(maps, dim=1))


class CSPDarknet(nn.Module):
    """
    Args:
        width: the stem's channels: 32 in YOLOX-S, 48 in -M, 64 in -L.
        depth: the blocks in the shortest stage: 1 in YOLOX-S, 2 in -M, 3 in -L.
    """

    def __init__(self, *, width: int = 32, depth: int = 1) -> None:
        super().__init__()
        self.stem, self.stages = silu_conv(12, width, 3), nn.ModuleList()
        for index, blocks in enumerate((depth, 3 * depth, 3 * depth, depth)):
            channels, last = 2 * width * 2**index, index == 3
            self.stages.append(
                nn.Sequential(
                    silu_conv(channels // 2, channels, 3, stride=2),
                    *([SpatialPyramidPooling(channels)] if last else []),
                    CSPLayer(channels, channels, blocks, residual=not last),
                )
            )
        self.channels = level_channels(width)

    def forward(self, images: Tensor) -> list[Tensor]:
        """(B, 3, H, W) -> the maps at strides 8, 16 and 32."""
        phases = [images[..., row::2, column::2] for column in (0, 1) for row in (0, 1)]
        maps = [self.stem(torch.cat(phases, dim=1))]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[2:]


class PAFPN(Backbone):
    """A pass from the coarsest map to the finest, and one back."""

    def __init__(self, *, bottom_up: CSPDarknet, depth: int = 1) -> None:
        super().__init__()
        self.bottom_up = bottom_up
        c3, c4, c5 = bottom_up.channels

        def merges(*channels: tuple[int, int]) -> nn.ModuleList:
            return nn.ModuleList(CSPLayer(*pair, depth, residual=False) for pair in channels)

        self.narrow = nn.ModuleList([silu_conv(c5, c4), silu_conv(c4, c3)])
        self.to_finer = merges((2 * c4, c4), (2 * c3, c3))
        self.halve = nn.ModuleList(silu_conv(c, c, 3, stride=2) for c in (c3, c4))
        self.to_coarser = merges((2 * c3, c4), (2 * c4, c5))

    @property
    def size_divisibility(self) -> int:
        return 32

    def output_shape(self) -> dict[str, ShapeSpec]:
        levels = enumerate(self.bottom_up.channels, start=3)
        return {f"p{n}": ShapeSpec(channels=channels, stride=2**n) for n, channels in levels}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        *finer, x = self.bottom_up(images)
        narrowed = []
        for narrow, merge, skip in zip(self.narrow, self.to_finer, finer[::-1], strict=True):
            narrowed.append(narrow(x))
            x = merge(torch.cat([F.interpolate(narrowed[-1], scale_factor=2), skip], dim=1))
        maps = [x]
        for halve, merge in zip(self.halve, self.to_coarser, strict=True):
            maps.append(merge(torch.cat([halve(maps[-1]), narrowed.pop()], dim=1)))
        return dict(zip(self.output_shape(), maps, strict=True))

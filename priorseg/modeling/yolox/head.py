"""YOLOX's decoupled head, and how its outputs describe a box.

Letters: B images, C channels, P points over all levels.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from priorseg.modeling.backbones.darknet import level_channels, silu_conv
from priorseg.modeling.layers import Conv2d
from priorseg.ops.grids import Points
from priorseg.ops.losses import FOCAL_BIAS


class YOLOXHead(nn.Module):
    """Each level has layers of its own. `width` is the backbone's."""

    def __init__(self, *, width: int, channels: int, num_classes: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList(_Level(x, channels, num_classes) for x in level_channels(width))

    def forward(self, features: Sequence[Tensor]) -> dict[str, list[Tensor]]:
        """(B, C, H, W) maps -> a map a level for each predictor, "stem" and "box_tower"."""
        outputs = [level(x) for level, x in zip(self.levels, features, strict=True)]
        return {name: [x[name] for x in outputs] for name in outputs[0]}


class _Level(nn.Module):
    def __init__(self, in_channels: int, channels: int, num_classes: int) -> None:
        super().__init__()

        def tower() -> nn.Sequential:
            return nn.Sequential(*(silu_conv(channels, channels, 3) for _ in range(2)))

        self.stem = silu_conv(in_channels, channels)
        self.class_tower, self.box_tower = tower(), tower()
        self.classifier = Conv2d(channels, num_classes, 1)
        self.box, self.objectness = Conv2d(channels, 4, 1), Conv2d(channels, 1, 1)
        for layer in (self.classifier, self.objectness):
            nn.init.constant_(layer.get_parameter("bias"), FOCAL_BIAS)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        stem = self.stem(x)
        box_tower = self.box_tower(stem)
        return {
            "classifier": self.classifier(self.class_tower(stem)),
            "box": self.box(box_tower),
            "objectness": self.objectness(box_tower),
            "stem": stem,
            "box_tower": box_tower,
        }


def decode(raw: Tensor, points: Points) -> Tensor:
    """(B, P, 4) raw outputs -> (B, P, 4) distances (l, t, r, b) in pixels, which may be negative.

    The outputs are the centre's offset from the cell's corner, and the log of the size, in strides.
    """
    # Nothing trains the background's sizes; e^16 strides is past any image, short of overflow.
    offset, half = raw[..., :2] - 0.5, raw[..., 2:].clamp(max=16).exp() / 2
    return torch.cat([half - offset, half + offset], dim=-1) * points.strides[:, None]


def encode(distances: Tensor, points: Points) -> Tensor:
    """The inverse of `decode`."""
    near, far = (distances / points.strides[:, None]).chunk(2, dim=-1)
    return torch.cat([(far - near) / 2 + 0.5, (near + far + 1e-8).log()], dim=-1)

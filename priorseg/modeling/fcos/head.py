"""FCOS's layers.

Letters: B images, C channels, K classes, P points over all levels.
"""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from priorseg.errors import require_choice
from priorseg.modeling.layers import Conv2d, conv_block
from priorseg.ops.conv import normal_start
from priorseg.ops.grids import Points
from priorseg.ops.losses import FOCAL_BIAS


class FCOSHead(nn.Module):
    """Two towers and three predictors, shared by the levels that it is given.

    Args:
        centerness_from: the tower that centerness reads, "box" or "class".
        box_bias: where the raw distances start. A few strides learns much sooner than 0.
    """

    def __init__(
        self,
        *,
        channels: int,
        num_classes: int,
        depth: int = 4,
        norm_groups: int = 32,
        centerness_from: str = "box",
        box_bias: float = 0.0,
    ) -> None:
        super().__init__()
        require_choice("centerness_from", centerness_from, ["box", "class"])
        self.centerness_from = centerness_from

        def tower() -> nn.ModuleList:
            norms = [nn.GroupNorm(norm_groups, channels) for _ in range(depth)]
            return nn.ModuleList(conv_block(channels, channels, norm, bias=True) for norm in norms)

        self.class_tower, self.box_tower = tower(), tower()
        self.classifier = Conv2d(channels, num_classes, 3, padding=1)
        self.box = Conv2d(channels, 4, 3, padding=1)
        self.centerness = Conv2d(channels, 1, 3, padding=1)
        starts = {self.classifier: FOCAL_BIAS, self.box: box_bias}
        for layer in self.modules():
            if isinstance(layer, Conv2d):
                normal_start(layer, bias=starts.get(layer, 0.0))

    def forward(self, features: Sequence[Tensor]) -> dict[str, list[Tensor]]:
        """(B, C, H, W) maps -> a map a level for each predictor, and for "box_tower"."""
        towers = {"class": list(features), "box": list(features)}
        for name, tower in (("class", self.class_tower), ("box", self.box_tower)):
            for layer in tower:
                towers[name] = cast(Conv2d, layer).over_levels(towers[name])
        return {
            "classifier": self.classifier.over_levels(towers["class"]),
            "box": self.box.over_levels(towers["box"]),
            "centerness": self.centerness.over_levels(towers[self.centerness_from]),
            "box_tower": towers["box"],
        }


class LightHead(nn.Module):
    """One tower without norms, shared by the levels and by all the predictions."""

    def __init__(self, *, channels: int, num_classes: int, depth: int = 2) -> None:
        super().__init__()
        self.tower = nn.ModuleList(conv_block(channels, channels, None, True) for _ in range(depth))
        for layer in self.tower:
            normal_start(layer, std=math.sqrt(2 / (9 * channels)))
        self.classifier = Conv2d(channels, num_classes, 1)
        self.box, self.centerness = Conv2d(channels, 4, 1), Conv2d(channels, 1, 1)
        # Scores start near 0.01, and boxes five strides wide.
        for layer in (self.classifier, self.centerness):
            normal_start(layer, bias=FOCAL_BIAS)
        normal_start(self.box, bias=math.log(2.5))

    def forward(self, features: Sequence[Tensor]) -> dict[str, list[Tensor]]:
        """As `FCOSHead`."""
        maps = list(features)
        for layer in self.tower:
            maps = cast(Conv2d, layer).over_levels(maps)
        return {
            "classifier": self.classifier.over_levels(maps),
            "box": self.box.over_levels(maps),
            "centerness": self.centerness.over_levels(maps),
            "box_tower": maps,
        }


class DistanceDecoder(nn.Module):
    """Raw box outputs to pixels.

    Args:
        activation: "relu" is relu(scale * x) * stride; "exp" is exp(scale * x); "exp_stride" is
            exp(scale * x) * stride.
    """

    def __init__(self, *, num_levels: int = 5, activation: str = "relu") -> None:
        super().__init__()
        require_choice("The distance activation", activation, ["relu", "exp", "exp_stride"])
        self.activation = activation
        self.scales = nn.Parameter(torch.ones(num_levels))

    def units(self, points: Points) -> Tensor:
        """How many pixels one unit of the activation's output is, at each point: (P, 1)."""
        strides = points.strides[:, None]
        return torch.ones_like(strides) if self.activation == "exp" else strides

    def forward(self, raw: Tensor, points: Points) -> Tensor:
        """(B, P, 4) -> (B, P, 4) distances (l, t, r, b)."""
        scaled = raw * self.scales[points.levels, None]
        # Nothing trains the background's distances; e^16 px is past any image, short of overflow.
        distances = scaled.relu() if self.activation == "relu" else scaled.clamp(max=16).exp()
        return distances * self.units(points)

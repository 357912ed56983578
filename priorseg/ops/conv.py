"""The one place that chooses how a convolution is computed, and how a head's layers start."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from priorseg.ops.winograd import winograd_conv, winograd_suits


def same_conv(maps: Sequence[Tensor], weight: Tensor, bias: Tensor | None) -> list[Tensor]:
    """Convolve (B, C, H, W) maps with one (K, C, r, r) kernel: stride 1, same padding."""
    if winograd_suits(maps, weight):
        return winograd_conv(maps, weight, bias)
    return [F.conv2d(x, weight, bias, padding=weight.shape[-1] // 2) for x in maps]


def normal_start(layer: Any, std: float = 0.01, bias: float = 0.0) -> None:
    """Draws a layer's weights around 0, and fills its bias if it has one."""
    nn.init.normal_(layer.weight, std=std)
    if layer.bias is not None:
        nn.init.constant_(layer.bias, bias)

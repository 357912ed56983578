"""The one place that chooses how a convolution is computed."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from priorseg.ops.winograd import winograd_conv, winograd_suits


def same_conv(maps: Sequence[Tensor], weight: Tensor, bias: Tensor | None) -> list[Tensor]:
    """Convolve (B, C, H, W) maps with one (K, C, r, r) kernel: stride 1, same padding."""
    if winograd_suits(maps, weight):
        return winograd_conv(maps, weight, bias)
    return [F.conv2d(x, weight, bias, padding=weight.shape[-1] // 2) for x in maps]

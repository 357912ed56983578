"""The test-time resize as tensor operations, with Pillow's pixels to the last digit.

Sizes are 0-dimensional tensors. All values stay whole numbers that float32 holds, since some
runtimes have no wider integers.
"""

from typing import Any

import torch
from torch import Tensor

_HALF_OF_THE_BITS = 2**11  # Pillow's weights have 22


def side(image: Tensor, axis: int) -> Tensor:
    length = image.shape[axis]
    return length if isinstance(length, Tensor) else torch.tensor(length)  # as it is when traced


def resized_size(height: Tensor, width: Tensor, short: int, most: int) -> tuple[Tensor, Tensor]:
    """Detectron2's `ResizeShortestEdge`."""
    shorter, longer = torch.minimum(height, width), torch.maximum(height, width)
    is_capped = short * longer > most * shorter
    given = torch.where(is_capped, longer, shorter)
    wanted = short + (most - short) * is_capped.long()
    rounded = [(2 * side * wanted + given) // (2 * given) for side in (height, width)]
    return rounded[0].clamp(min=1), rounded[1].clamp(min=1)


def resize(image: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """(H, W, 3) from 0 to 255 -> (height, width, 3), float32."""
    return _resize_rows(_resize_rows(image.transpose(0, 1).float(), width).transpose(0, 1), height)


def _count_to(end: Any) -> Tensor:
    return torch.arange(end)


def _resize_rows(image: Tensor, new: Tensor) -> Tensor:
    old = side(image, 0)
    # In units of 1 / (2 new) of an old pixel, in which every centre is a whole number.
    reach, centers = 2 * torch.maximum(old, new), (2 * _count_to(new)[:, None] + 1) * old
    taps = (reach + new - 1) // new
    rows = (centers - reach + new).clamp(min=0) // (2 * new) + _count_to(taps)
    tents = ((reach - ((2 * rows + 1) * new - centers).abs()).clamp(min=0) * (rows < old)).float()
    total, unit = tents.sum(1, keepdim=True), _HALF_OF_THE_BITS
    high = (tents * unit / total).floor()
    low = ((tents * unit - high * total) * unit / total + 0.5).floor()
    lines = image.flatten(1)[torch.minimum(rows, old - 1)]
    sums = torch.stack([high, low], dim=1).to(lines.device) @ lines
    pixels = ((sums[:, 0] + (sums[:, 1] / unit).floor()) / unit + 0.5).floor()
    return pixels.reshape(-1, image.shape[1], 3)

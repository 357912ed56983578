"""What CondInst's loss needs from a full-size mask."""

import torch
from torch import Tensor

MASK_STRIDE = 4


def mask_targets(masks: Tensor) -> tuple[Tensor, Tensor]:
    """(N, H, W) boolean masks -> their pixels 2, 6, 10, ... and their (N, 2) centroids (x, y)."""

    def mean_index(counts: Tensor) -> Tensor:
        index = torch.arange(counts.shape[1], device=counts.device)
        return (counts * index).sum(1) / counts.sum(1).clamp(min=1)

    pixels = masks.view(torch.uint8)
    centroids = [mean_index(pixels.sum(axis, dtype=torch.int32)) for axis in (1, 2)]
    first = MASK_STRIDE // 2
    return masks[:, first::MASK_STRIDE, first::MASK_STRIDE].clone(), torch.stack(centroids, dim=1)

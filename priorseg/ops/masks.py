"""What is read off a mask: CondInst's targets, and its box."""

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


def boxes_around(masks: Tensor, windows: Tensor, guesses: Tensor) -> Tensor:
    """The (N, 4) XYXY extents of (N, M, M) probabilities that are laid over (N, 4) `windows`.

    They are continuous in the probabilities, and give way to `guesses` as a mask fades to nothing.
    """
    cells = torch.arange(masks.shape[1], device=masks.device)
    lines = torch.stack([masks.amax(1), masks.amax(2)], dim=1)  # (N, 2, M), along x and y
    lines = (2 * lines - 0.5).clamp(0, 1)
    presence = lines[:, 0].amax(1, keepdim=True)
    # The share of the cells that come after the mask's start, and that come before its end.
    after, before = (
        (lines[:, :, None] * order).amax(3).mean(2) / presence.clamp(min=1e-6)
        for order in (cells[:, None] >= cells, cells[:, None] <= cells)
    )
    start, end = windows[:, :2], windows[:, 2:]
    extents = torch.cat([end - after * (end - start), start + before * (end - start)], dim=1)
    return guesses + presence * (extents - guesses)

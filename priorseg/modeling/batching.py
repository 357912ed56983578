"""From Detectron2's list of input dicts to one tensor."""

from typing import Any

from torch import Tensor

Batch = list[dict[str, Any]]


def batch_images(batch: Batch, mean: Tensor, std: Tensor, multiple: int, fill: float = 0) -> Tensor:
    """Normalise by (C, 1, 1) statistics, then pad right and bottom: (B, C, H, W), channels-last."""
    images = [x["image"].to(mean.device, non_blocking=True) for x in batch]
    size = [-(-max(x.shape[axis] for x in images) // multiple) * multiple for axis in (1, 2)]
    padded = mean.float().new_full((len(images), *size, len(mean)), fill).permute(0, 3, 1, 2)
    for slot, x in zip(padded, images, strict=True):
        slot[:, : x.shape[1], : x.shape[2]] = (x - mean) / std
    return padded

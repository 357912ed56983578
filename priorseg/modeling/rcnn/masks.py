"""Ground-truth masks that many proposals share.

Letters: G objects, N proposals, H x W the image, M x M a target.
"""

from typing import Any

import torch
from torch import Tensor
from torchvision.ops import roi_align


class SharedMasks:
    """Detectron2's `BitMasks` as its R-CNN heads use them, without a copy for each proposal."""

    def __init__(self, pixels: Tensor, objects: Tensor | None = None) -> None:
        """`pixels` is (G, H, W); `objects` is (N,) indices into it."""
        self.pixels = pixels
        self.objects = torch.arange(len(pixels)) if objects is None else objects

    def __len__(self) -> int:
        return len(self.objects)

    def __getitem__(self, index: Any) -> "SharedMasks":
        return SharedMasks(self.pixels, self.objects[index])

    def to(self, device: torch.device) -> "SharedMasks":
        return SharedMasks(*(x.to(device, non_blocking=True) for x in (self.pixels, self.objects)))

    def crop_and_resize(self, boxes: Tensor, mask_size: int) -> Tensor:
        """(N, 4) XYXY boxes -> (N, M, M) booleans."""
        used, places = self.objects.unique(return_inverse=True)
        regions = torch.cat([places[:, None].to(boxes), boxes], dim=1)
        crops = roi_align(self.pixels[used, None].float(), regions, mask_size, aligned=True)
        return crops[:, 0] >= 0.5

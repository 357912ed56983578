"""Between Detectron2's lists of dicts and tensors, on the way in and on the way out.

Beside Detectron2's keys, an input dict may have "lazy_masks", to get `pred_masks` as `LazyMasks`,
and "min_score", below which no detection is wanted.
"""

from collections.abc import Iterator, Sequence, Sized
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

Batch = list[dict[str, Any]]


def batch_images(batch: Batch, mean: Tensor, std: Tensor, multiple: int, fill: float = 0) -> Tensor:
    """Normalise by (C, 1, 1) statistics, then pad right and bottom: (B, C, H, W), channels-last."""
    images = [x["image"].to(mean.device, non_blocking=True) for x in batch]
    height, width = (
        (max(x.shape[axis] for x in images) + multiple - 1) // multiple * multiple
        for axis in (1, 2)
    )
    padded = [
        F.pad((x.float() - mean) / std, (0, width - x.shape[2], 0, height - x.shape[1]), value=fill)
        for x in images
    ]
    return torch.stack(padded).contiguous(memory_format=torch.channels_last)


def per_image(rows: Tensor, images: Sequence[Sized]) -> Sequence[Tensor]:
    """Splits `rows` as `images` are long. One image's count is not fixed in a traced graph."""
    return [rows] if len(images) == 1 else rows.split([len(x) for x in images])


def in_picture(inputs: dict[str, Any], boxes: Tensor, **fields: Tensor) -> Instances:
    """Takes (N, 4) boxes from the input "image" to its "height" and "width"; drops empty ones."""
    height, width = inputs["image"].shape[1:]
    size = (inputs.get("height", height), inputs.get("width", width))
    scales = (size[1] / width, size[0] / height) * 2
    scaled = Boxes(torch.stack([x * y for x, y in zip(boxes.unbind(1), scales, strict=True)], 1))
    scaled.clip(size)
    return Instances(size, pred_boxes=scaled, **fields)[scaled.nonempty()]


def finished(instances: Instances, inputs: dict[str, Any]) -> dict[str, Instances]:
    if instances.has("pred_masks") and not inputs.get("lazy_masks"):
        instances.pred_masks = instances.pred_masks.tensor()
    return {"instances": instances}


def soft_masks(model: nn.Module, batch: Batch, min_score: float) -> list[Iterator[Tensor]]:
    """For each image, the masks that score `min_score` or more, as (n, H, W) chunks."""
    wishes = {"lazy_masks": True, "min_score": min_score}
    outputs = model([{"image": x["image"], **wishes} for x in batch])
    return [x["instances"].pred_masks.in_chunks() for x in outputs]

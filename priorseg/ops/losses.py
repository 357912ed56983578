"""Losses, and the geometry of boxes given as (l, t, r, b) distances from a point."""

import math
from contextlib import AbstractContextManager, nullcontext

import torch
import torch.distributed as dist
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

# A classifier that starts at probability 0.01 is not swamped by the background (Lin et al. 2017).
FOCAL_BIAS = -math.log(99)
BACKGROUND = -1


def in_float32(like: Tensor) -> AbstractContextManager[object]:
    """Turns mixed precision off on that tensor's device."""
    return nullcontext() if like.is_meta else torch.autocast(like.device.type, enabled=False)


def per_rank(count: Tensor, least: float = 1) -> Tensor:
    """What a rank divides its sum by, so that the ranks' mean is the whole batch's mean."""
    if not (dist.is_available() and dist.is_initialized()):
        return count.clamp(min=least)
    total = count.detach().clone()
    dist.all_reduce(total)
    return total.clamp(min=least) / dist.get_world_size()


def count_positives(labels: Tensor) -> Tensor:
    """What per-point losses are divided by."""
    return per_rank((labels != BACKGROUND).sum().float())


def one_hot(labels: Tensor, num_classes: int) -> Tensor:
    """(...) labels -> (..., K) floats; `BACKGROUND` is all zeros."""
    return (labels[..., None] == torch.arange(num_classes, device=labels.device)).float()


def focal_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The sum over (..., K) logits, for (...) labels that are a class or `BACKGROUND`."""
    targets = one_hot(labels, logits.shape[-1])
    return sigmoid_focal_loss(logits.float(), targets, 0.25, 2, reduction="sum")


def centerness(distances: Tensor) -> Tensor:
    """(..., 4) positive distances -> (...)."""
    near, far = distances[..., :2], distances[..., 2:]
    return (torch.minimum(near, far) / torch.maximum(near, far)).prod(-1).sqrt()


def iou_and_giou(predicted: Tensor, target: Tensor, smoothing: float = 0) -> tuple[Tensor, Tensor]:
    """Of (..., 4) distances from the same points. `smoothing` is added to both areas of IoU."""

    def area(distances: Tensor) -> Tensor:
        left, top, right, bottom = distances.unbind(-1)
        return (left + right).clamp(min=0) * (top + bottom).clamp(min=0)

    overlap = area(torch.minimum(predicted, target))
    hull = area(torch.maximum(predicted, target))
    union = area(predicted) + area(target) - overlap
    iou = (overlap + smoothing) / (union + smoothing)
    return iou, iou - (hull - union) / hull


def dice_loss(probabilities: Tensor, targets: Tensor) -> Tensor:
    """(N, h, w) and (N, h, w) targets of 0 and 1 -> (N,)."""
    y, t = probabilities.flatten(1), targets.flatten(1)
    return 1 - 2 * (y * t).sum(1) / (y.norm(dim=1).square() + t.sum(1) + 1e-5)

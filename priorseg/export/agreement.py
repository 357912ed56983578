"""Whether two sets of detections are the same."""

from typing import NamedTuple

import torch
from detectron2.structures import Instances, pairwise_iou
from torch import Tensor


class Tolerance(NamedTuple):
    score: float
    box_iou: float
    mask_iou: float
    # The share that may have no partner. Rounding alone tips a few over NMS's or the cap's edge.
    strays: float
    least_score: float = 0.0  # of the detections that count
    spare: int = 0  # strays beyond that share


EXACT = Tolerance(score=1e-3, box_iou=0.98, mask_iou=0.99, strays=0.1)
COARSE = Tolerance(score=0.15, box_iou=0.6, mask_iou=0.6, strays=0.25, least_score=0.3, spare=2)
_STRAY_PIXELS = 4


def count_strays(ours: Instances, theirs: Instances, tolerance: Tolerance) -> tuple[int, int]:
    """How many of `ours` have no partner among `theirs`, and how many count.

    Detections of equal score do not count: which of them NMS keeps is chance.
    """
    gaps = (ours.scores[:, None] - ours.scores).abs()
    counts = ((gaps <= 1e-6 * ours.scores).sum(1) == 1) & (ours.scores >= tolerance.least_score)
    fits = (
        (ours.pred_classes[:, None] == theirs.pred_classes)
        & ((ours.scores[:, None] - theirs.scores).abs() <= tolerance.score)
        & (pairwise_iou(ours.pred_boxes, theirs.pred_boxes) >= tolerance.box_iou)
    )

    def has_partner(index: int) -> bool:
        partners = fits[index].nonzero()[:, 0].tolist()
        if not ours.has("pred_masks"):
            return bool(partners)
        return any(
            _alike(ours.pred_masks[index], theirs.pred_masks[x], tolerance) for x in partners
        )

    counted = counts.nonzero()[:, 0].tolist()
    return sum(not has_partner(x) for x in counted), len(counted)


def _alike(mask: Tensor, other: Tensor, tolerance: Tolerance) -> bool:
    if mask.shape != other.shape:
        return False
    differing, union = (int(torch.count_nonzero(x)) for x in (mask ^ other, mask | other))
    return differing <= max((1 - tolerance.mask_iou) * union, _STRAY_PIXELS)

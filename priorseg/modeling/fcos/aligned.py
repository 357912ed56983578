"""Task-aligned training (Feng et al. 2021): a point's score learns to say how good its box is.

    alignment = score * IoU^power

Letters: B images, K classes, P points over all levels, G objects an image.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from priorseg.modeling.dense.structures import Assignment, DenseOutputs, GroundTruth
from priorseg.modeling.fcos.criterion import FCOSCriterion
from priorseg.ops import losses

_TINY = 1e-20


class AlignedCriterion(FCOSCriterion):
    """An object takes its best-aligned points, and the best of them is taught its best IoU.

    Args:
        points_each: how many an object takes.
        size_limits: FCOS's rule still labels SGFEM's points, which predict no box.
    """

    def __init__(
        self,
        *,
        points_each: int = 10,
        power: float = 6.0,
        box_weight: float = 2.0,
        size_limits: Sequence[float] = (64, 128),
    ) -> None:
        super().__init__(size_limits=size_limits)
        self.points_each, self.power, self.box_weight = points_each, power, box_weight

    @torch.no_grad()
    def match(self, dense: DenseOutputs, truth: GroundTruth) -> Assignment:
        points, real = dense.points, truth.classes[:, None] != losses.BACKGROUND
        # A thin object may lie between the points, so it is also given the one nearest its centre.
        nearest = truth.near(points, 0.501) & (points.levels[:, None] == 0)
        allowed = (truth.around(points) | nearest) & real
        iou = _pairwise_iou(points.boxes(dense.distances), truth.boxes)  # (B, P, G)
        scores = _log_scores(dense).exp().gather(2, truth.classes.relu()[:, None].expand_as(iou))
        alignment = (scores * iou**self.power + _TINY) * allowed

        best = alignment.topk(min(self.points_each, iou.shape[1]), dim=1).indices
        taken = torch.zeros_like(allowed).scatter_(1, best, True) & allowed
        overlap, objects = torch.where(taken, iou, -1.0).max(2)
        own = taken & (objects[..., None] == torch.arange(iou.shape[2], device=iou.device))
        alignment, iou = alignment * own, iou * own
        shares = alignment / alignment.amax(1, keepdim=True).clamp(min=_TINY)
        labels = torch.where(overlap >= 0, truth.classes.gather(1, objects), losses.BACKGROUND)
        return Assignment(objects, labels, (shares * iou.amax(1, keepdim=True)).amax(2))

    def forward(
        self, dense: DenseOutputs, truth: GroundTruth, assignment: Assignment, units: Tensor
    ) -> dict[str, Tensor]:
        """The quality focal loss (Li et al. 2020), and 1 - GIoU weighted by the target score."""
        objects, labels, quality = assignment
        assert quality is not None
        wanted = losses.one_hot(labels, dense.class_logits.shape[-1]) * quality[..., None]
        log_scores = _log_scores(dense)
        scores = log_scores.exp()
        entropy = -wanted * log_scores - (1 - wanted) * torch.log1p(1e-6 - scores)

        positive = (labels != losses.BACKGROUND)[..., None]
        targets = torch.where(positive, truth.distances(objects, dense.points), 1.0)
        giou = losses.iou_and_giou(dense.distances, targets)[1]
        total = losses.per_rank(quality.sum())
        return {
            "loss_fcos_cls": (entropy * (scores - wanted).square()).sum() / total,
            "loss_fcos_loc": self.box_weight * ((1 - giou) * quality).sum() / total,
        }


def _log_scores(dense: DenseOutputs) -> Tensor:
    """Of the selector's score, the root of class probability x quality: (B, P, K)."""
    return (F.logsigmoid(dense.class_logits) + F.logsigmoid(dense.quality_logits)[..., None]) / 2


def _pairwise_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """(B, P, 4) and (B, G, 4) XYXY -> (B, P, G)."""
    (x0, y0, x1, y1), (u0, v0, u1, v1) = boxes[:, :, None].unbind(3), others[:, None].unbind(3)
    overlap = (x1.minimum(u1) - x0.maximum(u0)).relu() * (y1.minimum(v1) - y0.maximum(v0)).relu()
    return overlap / ((x1 - x0) * (y1 - y0) + (u1 - u0) * (v1 - v0) - overlap + 1e-6)

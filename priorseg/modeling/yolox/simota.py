"""SimOTA: each object takes the points that already predict it best.

Letters: B images, K classes, P points over all levels, G objects an image.
"""

import math

import torch
from torch import Tensor, nn
from torchvision.ops import box_iou

from priorseg.modeling.dense.structures import Assignment, DenseOutputs, GroundTruth
from priorseg.ops.losses import BACKGROUND

# What it costs to take a point that is not both inside the box and near its centre.
_OUTSIDE = 1e5


class SimOTA(nn.Module):
    """
    Args:
        center_radius: in strides.
        most_points: an object takes as many points as its best this many IoUs add up to.
        iou_weight: of -log IoU in a pair's cost, beside the class loss.
    """

    def __init__(
        self, *, center_radius: float = 2.5, most_points: int = 10, iou_weight: float = 3.0
    ) -> None:
        super().__init__()
        self.center_radius, self.most_points = center_radius, most_points
        self.iou_weight = iou_weight

    @torch.no_grad()
    def forward(self, dense: DenseOutputs, truth: GroundTruth) -> Assignment:
        # An image at a time, which keeps the (P, G) tables small.
        images = [self._assign(dense, truth, image)[:2] for image in range(len(truth.boxes))]
        return Assignment(*map(torch.stack, zip(*images, strict=True)))

    def _assign(self, dense: DenseOutputs, batch: GroundTruth, image: int) -> Assignment:
        truth = GroundTruth(*(x[image, None] for x in (batch.boxes, batch.classes, batch.centers)))
        boxes, classes = truth.boxes[0], truth.classes[0]
        real = (classes != BACKGROUND) & (boxes[:, 2:] > boxes[:, :2]).all(1)
        inside, near = (
            truth.around(dense.points)[0],
            truth.near(dense.points, self.center_radius)[0],
        )
        # A point in or near any object is open to all of them.
        allowed = ((inside | near) & real).any(1, keepdim=True) & real

        iou = torch.where(allowed, box_iou(dense.points.boxes(dense.distances[image]), boxes), 0.0)
        cost = _class_cost(dense, image, classes) - self.iou_weight * (iou + 1e-8).log()
        cost = torch.where(allowed, cost + _OUTSIDE * ~(inside & near), math.inf)

        most = min(self.most_points, len(cost))
        wanted = iou.topk(most, dim=0).values.sum(0).floor().clamp(min=1)
        cheapest = cost.topk(most, dim=0, largest=False).indices
        ranks = torch.arange(most, device=cost.device)[:, None]
        taken = torch.zeros_like(allowed).scatter_(0, cheapest, ranks < wanted) & allowed

        claims = taken.sum(1)
        objects = torch.where(claims > 1, cost.argmin(1), taken.byte().argmax(1))
        return Assignment(objects, torch.where(claims > 0, classes[objects], BACKGROUND))


def _class_cost(dense: DenseOutputs, image: int, classes: Tensor) -> Tensor:
    """Each point's summed cross-entropy if it were of each of the (G,) classes: (P, G)."""
    objectness = dense.quality_logits[image, :, None].sigmoid()
    # A diverged network must reach the trainer's check of the losses, not fail in here.
    scores = (dense.class_logits[image].sigmoid() * objectness).sqrt().nan_to_num()
    absent, present = (-x.log().clamp(min=-100) for x in (1 - scores, scores[:, classes]))
    return absent.sum(1, keepdim=True) - absent[:, classes] + present

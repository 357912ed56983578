"""FCOS's assignment of points to objects, and its three losses.

Letters: B images, P points over all levels, G objects an image.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from priorseg.errors import require_choice
from priorseg.modeling.dense.structures import Assignment, DenseOutputs, GroundTruth
from priorseg.ops import losses
from priorseg.ops.grids import Points


class FCOSCriterion(nn.Module):
    """
    Args:
        size_limits: the largest point-to-side distance of each level but the last.
        center_radius: positives lie within this many strides of the object's centre;
            None takes the whole box.
        box_loss: "giou" is 1 - GIoU; "iou" is -log IoU.
    """

    def __init__(
        self,
        *,
        size_limits: Sequence[float] = (64, 128, 256, 512),
        center_radius: float | None = 1.5,
        box_loss: str = "giou",
    ) -> None:
        super().__init__()
        require_choice("box_loss", box_loss, ["giou", "iou"])
        self.center_radius, self.box_loss = center_radius, box_loss
        self.bounds = nn.Buffer(torch.tensor([0, *size_limits, math.inf]), persistent=False)

    def match(self, dense: DenseOutputs, truth: GroundTruth) -> Assignment:
        return self.assign(dense.points, truth)

    @torch.no_grad()
    def assign(self, points: Points, truth: GroundTruth) -> Assignment:
        """A point goes to the smallest box that holds it and whose size suits its level."""
        x, y = points.xy[:, None].unbind(-1)  # (P, 1), against (B, 1, G)
        left, top, right, bottom = truth.boxes[:, None].unbind(-1)
        reach = torch.maximum(
            torch.maximum(x - left, right - x), torch.maximum(y - top, bottom - y)
        )
        fits = truth.around(points)
        fits &= reach >= self.bounds[points.levels, None]
        fits &= reach <= self.bounds[points.levels + 1, None]
        if self.center_radius is not None:
            fits &= truth.near(points, self.center_radius)
        area, objects = torch.where(fits, (right - left) * (bottom - top), math.inf).min(-1)
        labels = torch.where(area < math.inf, truth.classes.gather(1, objects), losses.BACKGROUND)
        return Assignment(objects, labels)

    def forward(
        self, dense: DenseOutputs, truth: GroundTruth, assignment: Assignment, units: Tensor
    ) -> dict[str, Tensor]:
        """`units` is (P, 1): the pixels in one unit of the distances that the IoU is taken of."""
        # Every point is computed and the background weighted out: no shape depends on the data.
        positive = assignment.labels != losses.BACKGROUND
        targets = truth.distances(assignment.objects, dense.points)
        targets = torch.where(positive[..., None], targets, 1.0)
        centerness = losses.centerness(targets) * positive

        iou, giou = losses.iou_and_giou(dense.distances / units, targets / units, smoothing=1)
        box_loss = (1 - giou if self.box_loss == "giou" else -iou.log()) * centerness
        centerness_loss = F.binary_cross_entropy_with_logits(
            dense.quality_logits, centerness, weight=positive.float(), reduction="sum"
        )
        positives = losses.count_positives(assignment.labels)
        total_centerness = losses.per_rank(centerness.sum(), least=1e-6)
        return {
            "loss_fcos_cls": losses.focal_loss(dense.class_logits, assignment.labels) / positives,
            "loss_fcos_loc": box_loss.sum() / total_centerness,
            "loss_fcos_ctr": centerness_loss / positives,
        }

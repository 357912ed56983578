"""YOLOX's losses."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from priorseg.modeling.dense.structures import DenseOutputs, GroundTruth
from priorseg.modeling.yolox.head import encode
from priorseg.modeling.yolox.simota import SimOTA
from priorseg.ops import losses
from priorseg.ops.timing import Onset


class YOLOXCriterion(nn.Module):
    """
    Args:
        box_weight: of 1 - IoU^2.
        l1_start, max_iter: the L1 loss on the raw box outputs is zero for this share of the run.
    """

    def __init__(
        self,
        *,
        assigner: SimOTA,
        box_weight: float = 5.0,
        l1_start: float = 0.0,
        max_iter: int = 0,
    ) -> None:
        super().__init__()
        self.assigner, self.box_weight, self.l1_onset = (
            assigner,
            box_weight,
            Onset(l1_start, max_iter),
        )

    def forward(self, dense: DenseOutputs, truth: GroundTruth) -> dict[str, Tensor]:
        objects, labels, _ = self.assigner(dense, truth)
        # Every point is computed and the background weighted out: no shape depends on the data.
        positive = (labels != losses.BACKGROUND)[..., None]
        targets = torch.where(positive, truth.distances(objects, dense.points), 1.0)
        iou = losses.iou_and_giou(dense.distances, targets)[0][..., None]
        classes = losses.one_hot(labels, dense.class_logits.shape[-1]) * iou.detach()

        def entropy(logits: Tensor, target: Tensor) -> Tensor:
            return F.binary_cross_entropy_with_logits(logits, target, reduction="none")

        l1 = (dense.raw_boxes - encode(targets, dense.points)).abs()
        terms = {
            "loss_yolox_iou": self.box_weight * (1 - iou.square()) * positive,
            "loss_yolox_obj": entropy(dense.quality_logits[..., None], positive.float()),
            "loss_yolox_cls": entropy(dense.class_logits, classes) * positive,
            "loss_yolox_l1": l1 * positive * self.l1_onset.reached(),
        }
        positives = losses.count_positives(labels)
        return {name: term.sum() / positives for name, term in terms.items()}

"""Mask R-CNN's heads with a place for GLRDN, and Cascade's with a mask head at every stage.

Letters: N boxes, M x M a mask.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.modeling.roi_heads import CascadeROIHeads, StandardROIHeads
from detectron2.modeling.roi_heads.roi_heads import select_foreground_proposals
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor, nn

from priorseg.modeling.batching import per_image
from priorseg.ops.losses import per_rank
from priorseg.priors import GLRDN

Features = dict[str, Tensor]


class MaskHeads(StandardROIHeads):
    """Takes the arguments of Detectron2's `StandardROIHeads`."""

    glrdn: GLRDN | None

    def _forward_mask(self, features: Features, instances: list[Instances]) -> Any:
        if self.training:
            return self._mask_losses(self.mask_head, features, instances)
        return self._add_masks([self.mask_head], features, instances)

    def _pool(self, features: Features, boxes: list[Boxes]) -> Tensor:
        pooled = self.mask_pooler([features[name] for name in self.mask_in_features], boxes)
        return pooled.contiguous(memory_format=torch.channels_last)

    def _mask_losses(
        self, head: nn.Module, features: Features, proposals: list[Instances]
    ) -> dict[str, Tensor]:
        objects, _ = select_foreground_proposals(proposals, self.num_classes)
        pooled = self._pool(features, [x.proposal_boxes for x in objects])
        logits = _own_class_logits(head, pooled, [x.gt_classes for x in objects])
        crops = [
            x.gt_masks.crop_and_resize(x.proposal_boxes.tensor, logits.shape[-1])
            for x in objects
            if len(x)
        ]
        targets = torch.cat(crops).to(logits) if crops else torch.zeros_like(logits)
        entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        terms = {"loss_mask": entropy.mean((1, 2))}
        if self.glrdn is not None:
            terms["loss_glrdn"] = self.glrdn(logits.sigmoid(), targets)
        count = per_rank(logits.new_full((), len(logits)))
        return {name: term.sum() / count for name, term in terms.items()}

    def _add_masks(
        self, heads: Sequence[nn.Module], features: Features, found: list[Instances]
    ) -> list[Instances]:
        """Gives each detection the heads' mean probabilities, as (N, 1, M, M) `pred_masks`."""
        pooled = self._pool(features, [x.pred_boxes for x in found])
        classes = [x.pred_classes for x in found]
        logits = torch.stack([_own_class_logits(head, pooled, classes) for head in heads], dim=1)
        masks = per_image(logits.sigmoid().mean(1, keepdim=True), found)
        for instances, own in zip(found, masks, strict=True):
            instances.pred_masks = own
        return found


class CascadeMaskHeads(MaskHeads, CascadeROIHeads):
    """Cascade Mask R-CNN (Cai and Vasconcelos 2019). Takes `CascadeROIHeads`'s arguments too.

    Each stage's mask head learns on that stage's proposals. All of them read the final boxes.
    """

    def __init__(self, *, mask_heads: Sequence[nn.Module], **cascade: Any) -> None:
        super().__init__(mask_head=nn.ModuleList(mask_heads), **cascade)
        # Detectron2's cascade does not hand its later stages' proposals on to the masks.
        self._refined: dict[int, list[Instances]] = {}

    def _run_stage(self, features: list[Tensor], proposals: list[Instances], stage: int) -> Any:
        if self.training:
            return super()._run_stage(features, proposals, stage)
        # v0.6 scales the gradient even here, in a way that cannot be exported.
        pooled = self.box_pooler(features, [x.proposal_boxes for x in proposals])
        return self.box_predictor[stage](self.box_head[stage](pooled))

    def _match_and_label_boxes(
        self, proposals: list[Instances], stage: int, targets: list[Instances]
    ) -> list[Instances]:
        proposals = super()._match_and_label_boxes(proposals, stage, targets)
        for own, truth in zip(proposals, targets, strict=True):
            if len(truth):
                nearest = pairwise_iou(truth.gt_boxes, own.proposal_boxes).argmax(0)
                own.gt_masks = truth.gt_masks[nearest]
        self._refined[stage] = proposals
        return proposals

    def _forward_mask(self, features: Features, instances: list[Instances]) -> Any:
        if not self.training:
            return self._add_masks(self.mask_head, features, instances)
        losses: dict[str, Tensor] = {}
        stages = len(self.mask_head)
        for stage, head in enumerate(self.mask_head):
            proposals = self._refined.pop(stage) if stage else instances
            # The mean, so that the backbone feels the masks as much as in Mask R-CNN.
            terms = self._mask_losses(head, features, proposals)
            losses |= {f"{name}_stage{stage}": x / stages for name, x in terms.items()}
        return losses


def _own_class_logits(head: Any, pooled: Tensor, classes: list[Tensor]) -> Tensor:
    """(N, M, M), float32."""
    logits = head.layers(pooled)
    channels = torch.cat(classes).clamp(max=logits.shape[1] - 1)  # a class-agnostic head has one
    return logits[torch.arange(logits.shape[0], device=logits.device), channels].float()

"""Detectron2's proposal and box layers, with the same weights and results.

Boxes, scores and losses stay float32 at any precision, and no count is fixed in a traced graph.
Letters: A anchors, G objects, N proposals, K classes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.modeling import poolers, proposal_generator, roi_heads
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor, nn

from priorseg.modeling.batching import per_image
from priorseg.ops.losses import per_rank

_OBJECTS_AT_ONCE = 32


class RPN(proposal_generator.RPN):
    @torch.no_grad()
    def label_and_sample_anchors(
        self, anchors: list[Boxes], gt_instances: list[Instances]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Each image's (A,) labels and (A, 4) objects' boxes, without a table of G x A."""
        everywhere, all_labels, all_boxes = Boxes.cat(anchors), [], []
        for instances in gt_instances:
            boxes = torch.zeros_like(everywhere.tensor)
            best = boxes.new_full((len(boxes),), -1)
            labels = torch.zeros_like(best, dtype=torch.int8)
            for some in instances.gt_boxes.tensor.split(_OBJECTS_AT_ONCE) if len(instances) else ():
                overlaps = pairwise_iou(Boxes(some), everywhere)
                nearest, own = self.anchor_matcher(overlaps)
                # An object outranks an ignored anchor, and that the background.
                labels = torch.where((labels == 1) | (own == 0), labels, own)
                overlap = overlaps.amax(0)
                boxes = torch.where((overlap > best)[:, None], some[nearest], boxes)
                best = torch.maximum(best, overlap)
            if self.anchor_boundary_thresh >= 0:
                labels[
                    ~everywhere.inside_box(instances.image_size, self.anchor_boundary_thresh)
                ] = -1
            all_labels.append(self._subsample_labels(labels))
            all_boxes.append(boxes)
        return all_labels, all_boxes


class RPNHead(proposal_generator.StandardRPNHead):
    def forward(self, features: list[Tensor]) -> tuple[list[Tensor], ...]:
        return tuple([x.float() for x in maps] for maps in super().forward(features))


class Pooler(poolers.ROIPooler):
    def forward(self, maps: list[Tensor], boxes: list[Boxes]) -> Tensor:
        # Detectron2 rounds the boxes to the maps' type, and bfloat16 steps by 8 px past 1024.
        return super().forward([x.float() for x in maps], boxes)


class BoxOutputs(roi_heads.FastRCNNOutputLayers):
    """Predictions are (N, K + 1) logits and (N, 4K) or (N, 4) deltas."""

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(y.float() for y in super().forward(x))

    def losses(self, predictions: Any, proposals: list[Instances]) -> dict[str, Tensor]:
        count = predictions[0].new_full((), len(predictions[0]))
        share = count / per_rank(count)
        return {name: x * share for name, x in super().losses(predictions, proposals).items()}

    def predict_boxes(self, predictions: Any, proposals: list[Instances]) -> Sequence[Tensor]:
        boxes = torch.cat([x.proposal_boxes.tensor for x in proposals])
        return per_image(self.box2box_transform.apply_deltas(predictions[1], boxes), proposals)

    def predict_probs(self, predictions: Any, proposals: list[Instances]) -> Sequence[Tensor]:
        if getattr(self, "use_sigmoid_ce", False):
            return super().predict_probs(predictions, proposals)
        return per_image(predictions[0].softmax(-1), proposals)


def adopt(model: nn.Module) -> None:
    """Swaps these classes in for Detectron2's, in place."""
    ours = {x.__base__: x for x in (RPN, RPNHead, Pooler, BoxOutputs)}
    for module in model.modules():
        module.__class__ = ours.get(type(module), type(module))

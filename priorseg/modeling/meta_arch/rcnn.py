"""Detectron2's R-CNN on priorseg's fast path, with places for GLRDN and SODet.

Letters: H x W an input image.
"""

from collections.abc import Iterator
from typing import Any

from detectron2.layers import paste_masks_in_image
from detectron2.modeling import GeneralizedRCNN
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.proposal_generator import StandardRPNHead
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.structures import BitMasks, ImageList, Instances
from torch import Tensor, nn

from priorseg.errors import UserError
from priorseg.modeling.batching import Batch, batch_images
from priorseg.modeling.layers import accelerate
from priorseg.modeling.rcnn.heads import MaskHeads
from priorseg.modeling.rcnn.masks import SharedMasks
from priorseg.priors import GLRDN
from priorseg.priors.sodet import MASKS_AT_ONCE


class FasterRCNN(GeneralizedRCNN):
    """Takes the arguments of Detectron2's `GeneralizedRCNN`, and has its weights' names."""

    def __init__(self, **rcnn: Any) -> None:
        super().__init__(**rcnn)
        accelerate(self)
        # Boxes, scores and losses are float32 at any precision.
        for module in self.modules():
            if isinstance(module, StandardRPNHead | FastRCNNOutputLayers):
                module.register_forward_hook(_as_float32)
            elif isinstance(module, ROIPooler):
                module.register_forward_pre_hook(_float32_maps)

    def preprocess_image(self, batched_inputs: Batch) -> ImageList:
        multiple = self.backbone.size_divisibility
        images = batch_images(batched_inputs, self.pixel_mean, self.pixel_std, multiple)
        return ImageList(images, [tuple(x["image"].shape[1:]) for x in batched_inputs])


class MaskRCNN(FasterRCNN):
    """Trains on `gt_masks`. `glrdn` joins the loss of every mask head."""

    def __init__(self, *, roi_heads: MaskHeads, glrdn: GLRDN | None = None, **rcnn: Any) -> None:
        super().__init__(roi_heads=roi_heads, **rcnn)
        self.glrdn = roi_heads.glrdn = glrdn

    def forward(self, batched_inputs: Batch) -> dict[str, Tensor] | Batch:
        if self.training:
            batched_inputs = [x | {"instances": _sharing(x["instances"])} for x in batched_inputs]
        return super().forward(batched_inputs)

    def soft_masks(self, batched_inputs: Batch, min_score: float) -> list[Iterator[Tensor]]:
        """For each image, the masks that score `min_score` or more, as (n, H, W) chunks."""

        def chunks(found: Instances) -> Iterator[Tensor]:
            found = found[(found.scores >= min_score) & found.pred_boxes.nonempty()]
            for first in range(0, len(found), MASKS_AT_ONCE):
                some = found[first : first + MASKS_AT_ONCE]
                # With no threshold, Detectron2 gives the probabilities from 0 to 255.
                masks = some.pred_masks[:, 0]
                yield paste_masks_in_image(masks, some.pred_boxes, some.image_size, -1) / 255

        return [chunks(found) for found in self.inference(batched_inputs, do_postprocess=False)]


def _as_float32(_layer: nn.Module, _inputs: object, outputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([y.float() for y in x] if isinstance(x, list) else x.float() for x in outputs)


def _float32_maps(_pooler: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    # Detectron2 rounds the boxes to the maps' type, and bfloat16 steps by 8 px past 1024.
    return [x.float() for x in inputs[0]], *inputs[1:]


def _sharing(instances: Instances) -> Instances:
    fields = instances.get_fields()
    if len(instances) and "gt_masks" not in fields:
        raise UserError('Mask R-CNN trains on whole masks. Set the mapper\'s masks to "full".')
    if isinstance(fields.get("gt_masks"), BitMasks):
        fields = fields | {"gt_masks": SharedMasks(instances.gt_masks.tensor)}
    return Instances(instances.image_size, **fields)

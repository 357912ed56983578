"""Detectron2's R-CNN on priorseg's fast path, with places for GLRDN and SODet."""

from typing import Any

from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import BitMasks, ImageList, Instances
from torch import Tensor

from priorseg.errors import UserError
from priorseg.modeling import batching
from priorseg.modeling.batching import Batch, batch_images, finished, in_picture
from priorseg.modeling.layers import accelerate
from priorseg.modeling.rcnn.boxes import adopt
from priorseg.modeling.rcnn.heads import MaskHeads
from priorseg.modeling.rcnn.masks import SharedMasks
from priorseg.ops.lazy_masks import LazyMasks
from priorseg.ops.resampling import box_resampler
from priorseg.priors import GLRDN


class FasterRCNN(GeneralizedRCNN):
    """Takes the arguments of Detectron2's `GeneralizedRCNN`, and has its weights' names."""

    def __init__(self, **rcnn: Any) -> None:
        super().__init__(**rcnn)
        accelerate(self)
        adopt(self)

    def forward(self, batched_inputs: Batch) -> dict[str, Tensor] | Batch:
        """Losses in training; else {"instances": ...} an image, at its "height" and "width"."""
        if self.training:
            return super().forward(batched_inputs)
        images = self.preprocess_image(batched_inputs)
        features = self.backbone(images.tensor)
        proposals, _ = self.proposal_generator(images, features)
        found = self.roi_heads._forward_box(features, proposals)
        for index, inputs in enumerate(batched_inputs):
            if inputs.get("min_score"):
                found[index] = found[index][found[index].scores >= inputs["min_score"]]
        found = self.roi_heads.forward_with_given_boxes(features, found)
        pairs = zip(found, batched_inputs, strict=True)
        return [finished(_in_picture(instances, x), x) for instances, x in pairs]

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

    soft_masks = batching.soft_masks


def _in_picture(found: Instances, inputs: dict[str, Any]) -> Instances:
    fields = dict(found.get_fields())
    instances = in_picture(inputs, fields.pop("pred_boxes").tensor, **fields)
    if instances.has("pred_masks"):
        grids, (height, width) = instances.pred_masks[:, 0], instances.image_size
        left, top, right, bottom = instances.pred_boxes.tensor.unbind(1)
        rows = box_resampler(grids.shape[1], top, bottom, height)
        instances.pred_masks = LazyMasks(
            grids, rows, box_resampler(grids.shape[2], left, right, width)
        )
    return instances


def _sharing(instances: Instances) -> Instances:
    fields = instances.get_fields()
    if len(instances) and "gt_masks" not in fields:
        raise UserError('Mask R-CNN trains on whole masks. Set the mapper\'s masks to "full".')
    if isinstance(fields.get("gt_masks"), BitMasks):
        fields = fields | {"gt_masks": SharedMasks(instances.gt_masks.tensor)}
    return Instances(instances.image_size, **fields)

"""Mask R-CNN on ResNet-50, with the settings of Detectron2's model zoo."""

from detectron2.config import LazyCall as L
from detectron2.layers import ShapeSpec
from detectron2.modeling.roi_heads import MaskRCNNConvUpsampleHead

from priorseg.modeling import MaskHeads, MaskRCNN

from .faster_rcnn import model

model._target_ = MaskRCNN
model.glrdn = None
model.roi_heads.update(
    _target_=MaskHeads,
    mask_in_features="${.box_in_features}",
    mask_pooler={**model.roi_heads.box_pooler, "output_size": 14},
    mask_head=L(MaskRCNNConvUpsampleHead)(
        input_shape=L(ShapeSpec)(channels="${....backbone.out_channels}", height=14, width=14),
        num_classes="${..num_classes}",
        conv_dims=[256, 256, 256, 256, 256],
    ),
)

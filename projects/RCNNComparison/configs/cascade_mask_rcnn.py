"""Cascade Mask R-CNN in the same recipe, at its own best rate."""

from priorseg.model_zoo import get_config

from ...common.coco import msra as _msra
from .mask_rcnn import dataloader, lr_multiplier, optimizer, train

model = get_config("cascade_mask_rcnn_r50").model
model.merge_with(_msra)
optimizer.lr = 0.01

"""Mask R-CNN on MSRA's ResNet-50."""

from priorseg.model_zoo import get_config

from .coco import msra

model = get_config("mask_rcnn_r50").model
model.merge_with(msra)

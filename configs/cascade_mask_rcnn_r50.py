"""Cascade Mask R-CNN on ResNet-50, with a mask head at each stage: boxes and masks."""

from .common.models.cascade_mask_rcnn import model
from .mask_rcnn_r50 import dataloader, lr_multiplier, optimizer, train

"""Mask R-CNN on ResNet-50: boxes and masks."""

from .common.models.mask_rcnn import model
from .faster_rcnn_r50 import dataloader, lr_multiplier, optimizer, train

dataloader.train.mapper.masks = "full"

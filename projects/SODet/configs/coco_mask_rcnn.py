"""Mask R-CNN on ResNet-50, in the COCO recipe."""

from ...common.mask_rcnn import model
from .coco_fcos import dataloader, lr_multiplier, optimizer, train

dataloader.train.mapper.masks = "full"

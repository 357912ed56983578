"""Mask R-CNN on ResNet-50, in the Cityscapes recipe."""

from ...common.mask_rcnn import model
from .cityscapes_fcos import dataloader, lr_multiplier, optimizer, train

dataloader.train.mapper.masks = "full"

"""CondInst on ResNet-50, in the COCO recipe."""

from ...common.condinst import model
from .coco_fcos import dataloader, lr_multiplier, optimizer, train

dataloader.train.mapper.masks = "targets"

"""CondInst on ResNet-50, in the Cityscapes recipe."""

from ...common.condinst import model
from .cityscapes_fcos import dataloader, lr_multiplier, optimizer, train

dataloader.train.mapper.masks = "targets"

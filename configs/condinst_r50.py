"""CondInst on ResNet-50: boxes and masks."""

from .common.models.condinst import model
from .fcos_r50 import dataloader, lr_multiplier, optimizer, train

dataloader.train.mapper.masks = "targets"

"""Faster R-CNN on ResNet-50: boxes only."""

from .common.models.faster_rcnn import model
from .fcos_r50 import dataloader, lr_multiplier, optimizer, train

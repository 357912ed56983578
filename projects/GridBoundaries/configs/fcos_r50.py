"""The original FCOS on ResNet-50: COCO, 24 epochs of batch 16."""

from ...common.coco import dataloader, lr_multiplier, optimizer, train
from ...common.coco import original_fcos as model

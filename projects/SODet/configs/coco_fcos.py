"""The improved FCOS on ResNet-50: COCO, 12 epochs of batch 16."""

from priorseg.model_zoo import get_config

from ...common.coco import dataloader, lr_multiplier, optimizer, train
from ...common.coco import msra as _msra

model = get_config("fcos_r50").model
model.merge_with(_msra)
model.head.box_bias = 0.0

train.epochs = 12
lr_multiplier.scheduler.update(milestones=[8, 11], num_updates=12)

"""Mask R-CNN on ResNet-50: Cityscapes, 8 epochs at the report's best rate."""

from detectron2.config import LazyCall as L
from fvcore.common.param_scheduler import ConstantParamScheduler

from ...common.cityscapes import dataloader, lr_multiplier, optimizer, train
from ...common.mask_rcnn import model

dataloader.train.mapper.masks = "full"
dataloader.train.total_batch_size = 1  # The report gives none.
train.epochs = 8
optimizer.lr = 0.001
lr_multiplier.scheduler = L(ConstantParamScheduler)(value=1.0)

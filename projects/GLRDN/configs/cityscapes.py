"""CondInst with GLRDN-L2: Cityscapes, 64 epochs of batch 2."""

from ...common.cityscapes import dataloader, lr_multiplier, optimizer, train
from .coco import model

# The published 10, times 2 for pairs counted twice, times 2 for a sum over the batch.
model.glrdn.update(weight=40.0, start_fraction=2 / 64)

dataloader.train.mapper.masks = "targets"
dataloader.train.total_batch_size = 2

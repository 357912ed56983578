"""CondInst with GLRDN-L2: COCO, 36 epochs of batch 8."""

from detectron2.config import LazyCall as L

from priorseg.priors import GLRDN

from ...common.coco import dataloader, lr_multiplier, optimizer, train
from ...common.condinst import model

# The published 10, times 2 for pairs counted twice, times 8 for a sum over the batch.
model.glrdn = L(GLRDN)(kind="l2", weight=160.0, start_fraction=2 / 36, max_iter="${train.max_iter}")

dataloader.train.mapper.masks = "targets"
dataloader.train.mapper.augmentations[0].update(short_edge_length=[640, 800], sample_style="choice")
dataloader.train.total_batch_size = 8
train.epochs = 36
lr_multiplier.scheduler.update(milestones=[28, 34], num_updates=36)

"""A toy CondInst that learns generated scenes from scratch: for the quickstart and for tests."""

from .condinst_r50 import dataloader, lr_multiplier, model, optimizer, train

model.backbone.bottom_up.update(depth=10, width=16, norm="BN", freeze_at=0)
model.backbone.out_channels = 32
model.head.update(depth=2, norm_groups=4, box_bias=2.0)
model.mask_branch.update(channels=32, depth=2)
model.max_masks = 96

dataloader.train.mapper.augmentations[0].update(short_edge_length=[96, 96], max_size=160)
dataloader.test.mapper.augmentations[0].update(short_edge_length=96, max_size=160)
dataloader.train.total_batch_size = 8

optimizer.lr, optimizer.params.backbone_factor = 3e-3, 1.0
train.init_checkpoint = ""
train.epochs = 7

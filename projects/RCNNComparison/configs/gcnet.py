"""GCNet in the same recipe, at its own best rate."""

from .mask_rcnn import dataloader, lr_multiplier, model, optimizer, train

model.backbone.bottom_up.update(context_stages=["res3", "res4", "res5"], context_ratio=1 / 16)
optimizer.lr = 0.00125

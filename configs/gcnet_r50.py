"""GCNet, which is Mask R-CNN on ResNet-50 with global context: boxes and masks."""

from .mask_rcnn_r50 import dataloader, lr_multiplier, model, optimizer, train

model.backbone.bottom_up.context_stages = ["res3", "res4", "res5"]
model.backbone.bottom_up.context_ratio = 1 / 16

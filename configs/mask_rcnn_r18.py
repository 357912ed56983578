"""Mask R-CNN on ResNet-18: boxes and masks."""

from .mask_rcnn_r50 import dataloader, lr_multiplier, model, optimizer, train

model.backbone.bottom_up.depth = 18
train.init_checkpoint = "timm://resnet18.tv_in1k"

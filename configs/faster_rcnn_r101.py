"""Faster R-CNN on ResNet-101: boxes only."""

from .faster_rcnn_r50 import dataloader, lr_multiplier, model, optimizer, train

model.backbone.bottom_up.depth = 101
train.init_checkpoint = "timm://resnet101.tv_in1k"

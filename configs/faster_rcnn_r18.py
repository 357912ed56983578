"""Faster R-CNN on ResNet-18: boxes only."""

from .faster_rcnn_r50 import dataloader, lr_multiplier, model, optimizer, train

model.backbone.bottom_up.depth = 18
train.init_checkpoint = "timm://resnet18.tv_in1k"

"""The original FCOS on ResNet-18."""

from .fcos_r50 import dataloader, lr_multiplier, model, optimizer, train

# Detectron2 has no MSRA ResNet-18, so this is torchvision's, with its preprocessing.
model.backbone.bottom_up.update(depth=18, stride_in_1x1=False)
train.init_checkpoint = "timm://resnet18.tv_in1k"
model.pixel_mean, model.pixel_std = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
dataloader.train.mapper.image_format = "RGB"

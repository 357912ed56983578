"""FCOS's original recipe with the thesis's COCO schedule: the baseline of its chapter 3."""

from .common.optim import SGD as optimizer
from .common.optim import steps as lr_multiplier
from .fcos_r50 import dataloader, model, train

model.criterion.center_radius = None
model.criterion.box_loss = "iou"
model.decoder.activation = "exp"
model.head.centerness_from = "class"
model.head.box_bias = 0.0
model.selector.nms_threshold = 0.5

# The thesis's ResNet is MSRA's.
train.init_checkpoint = "detectron2://ImageNetPretrained/MSRA/R-50.pkl"
model.backbone.bottom_up.stride_in_1x1 = True
model.pixel_mean, model.pixel_std = [103.53, 116.28, 123.675], [1.0, 1.0, 1.0]
dataloader.train.mapper.image_format = "BGR"

dataloader.train.mapper.augmentations[0].short_edge_length = [800, 800]
dataloader.train.total_batch_size = 16
train.epochs, train.clip_norm = 24, 35.0

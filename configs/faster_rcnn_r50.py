"""Faster R-CNN on ResNet-50: boxes only."""

from .common.data import dataloader
from .common.models.faster_rcnn import model
from .common.optim import AdamW as optimizer
from .common.optim import cosine as lr_multiplier
from .common.train import train

train.init_checkpoint = "timm://resnet50.tv_in1k"

"""The improved FCOS on ResNet-50: Cityscapes, 64 epochs on 1024x1024 crops."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T

from ...common.cityscapes import dataloader, lr_multiplier, optimizer, train
from .coco_fcos import model

dataloader.train.mapper.augmentations[0] = L(T.RandomCrop)(
    crop_type="absolute", crop_size=[1024, 1024]
)
dataloader.train.total_batch_size = 8  # The thesis gives none.

"""Mask R-CNN on ResNet-50: the one-class cigarette butt set, 2,000 steps."""

from ...common.coco import dataloader
from .mask_rcnn import lr_multiplier, model, optimizer, train

dataloader.train.dataset.names = "${oc.env:DETECTRON2_DATASETS,datasets}/cig_butts"
dataloader.test.dataset.names = "${dataloader.train.dataset.names}"
dataloader.train.mapper.masks = "full"
dataloader.train.total_batch_size = 2  # The report gives none.
train.update(epochs=None, max_iter=2000)
optimizer.lr = 0.0005
lr_multiplier.share = 0.25  # Room for all 500 steps of warm-up.

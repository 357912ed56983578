"""The shared recipe on Cityscapes: 64 epochs, scored on whole 2048x1024 images."""

from .coco import dataloader, lr_multiplier, optimizer, train

dataloader.train.dataset.names = "${oc.env:DETECTRON2_DATASETS,datasets}/cityscapes"
dataloader.test.dataset.names = "${dataloader.train.dataset.names}"
dataloader.train.mapper.augmentations[0].update(short_edge_length=[800, 1024], max_size=2048)
dataloader.test.mapper.augmentations[0].update(short_edge_length=1024, max_size=2048)
dataloader.evaluator.max_detections = 100

train.epochs = 64
lr_multiplier.scheduler.update(values=[1.0, 0.1], milestones=[56], num_updates=64)

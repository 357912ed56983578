"""The COCO recipe on COCO-minitrain, scored on val2017."""

from .coco import dataloader, lr_multiplier, model, optimizer, train

dataloader.train.dataset.names = (
    "${oc.env:DETECTRON2_DATASETS,datasets}/coco/annotations/instances_minitrain2017.json"
)

"""YOLOX-S, from scratch: boxes only."""

from detectron2.config import LazyCall as L

from priorseg.data import HSVJitter, MixUp, Mosaic

from .common.data import dataloader
from .common.models.yolox import model
from .common.optim import AdamW as optimizer
from .common.optim import cosine as lr_multiplier
from .common.train import train

dataloader.test.mapper.augmentations[0].update(short_edge_length=640, max_size=640)
dataloader.train.mapper.augmentations[0].update(short_edge_length=[640, 640], max_size=640)
dataloader.train.mapper.augmentations.append(L(HSVJitter)(hue=5, saturation=30, value=30))
dataloader.train.mapper.update(
    image_format="BGR",
    records="${..dataset}",
    # Milder than for COCO, since a small data set gets few steps.
    mixing=[
        L(Mosaic)(size="${...augmentations.0.max_size}", scale=[0.5, 1.5]),
        L(MixUp)(prob=0.15, scale=[0.5, 1.5]),
    ],
)
dataloader.train.total_batch_size = 8

optimizer.lr, optimizer.params.backbone_factor = 2e-3, 1.0
train.ema_decay = 0.9998
train.closing_start = 0.75

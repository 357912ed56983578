"""A light CondInst that fits itself to your data: boxes and masks, in minutes."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T

from priorseg.data import HSVJitter, ImageMemory, RandomWindow
from priorseg.engine import Muon

from .common.data import dataloader
from .common.models.condinst_fast import model
from .common.optim import AdamW as optimizer
from .common.optim import cosine as lr_multiplier
from .common.train import train

train.init_checkpoint = "timm://features/mobilenetv3_large_100.ra_in1k"
train.clip_norm = 1.0
train.recipe = dict(
    small_object=18,  # at the usual zoom, nine objects in ten are this many pixels across
    sizes=[320, 800],
    # As the spread of a class's sizes goes over the first, the most zoom over the least does too.
    spreads=[0.4, 0.65],
    zoom_ranges=[1.85, 5.0],
    most_zoom=1.3,
    least_window=320,
    context=1.5,  # a window is this many times as wide as nine objects in ten
    epochs=30,
    fewest_windows=2400,  # in the whole run
    few_images=250,  # the batch doubles for every four times this many, twice at most
)
# For Detectron2's own script, which fits nothing.
train.unfitted.update(size=384, window=320, zoom=[0.7, 1.3], batch=4, lr=4e-3)

dataloader.test.mapper.augmentations[0].update(
    short_edge_length="${train.unfitted.size}", max_size=640
)
_size = dict(
    short="${dataloader.test.mapper.augmentations.0.short_edge_length}",
    most="${dataloader.test.mapper.augmentations.0.max_size}",
)
dataloader.train.mapper.update(
    augmentations=[
        L(RandomWindow)(
            side="${train.unfitted.window}",
            **_size,
            zoom="${train.unfitted.zoom}",
            stretch=1.3,
            on_object=0.7,
        ),
        L(T.RandomFlip)(prob=0.5),
        L(HSVJitter)(hue=5, saturation=30, value=30),
    ],
    memory=L(ImageMemory)(**_size, zoom="${..augmentations.0.zoom.1}", megabytes=1000),
    masks="full",
)
dataloader.train.aspect_ratio_grouping = False

optimizer.update(_target_=Muon, lr="${train.unfitted.lr}", betas=[0.9, 0.99])
optimizer.params.backbone_factor = 0.1

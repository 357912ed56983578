"""FCOS on ResNet-50: boxes only."""

from .common.data import dataloader
from .common.models.fcos import model
from .common.optim import AdamW as optimizer
from .common.optim import cosine as lr_multiplier
from .common.train import train

train.init_checkpoint = "timm://resnet50.tv_in1k"

# The first steps' gradients are large. Unclipped, they would damp Adam for all of a short run.
train.clip_norm = 1.0
optimizer.update(lr=2e-4, betas=[0.9, 0.99])

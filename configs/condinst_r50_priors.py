"""CondInst on ResNet-50 with all four priors."""

from .common.priors import gada, glrdn, sgfem, sodet
from .condinst_r50 import dataloader, lr_multiplier, model, optimizer, train

dataloader.train.mapper.shift = gada
model.sgfem = sgfem
model.glrdn = glrdn
sodet.second = model
model = sodet
del gada, glrdn, sgfem, sodet

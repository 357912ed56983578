"""YOLOX-S in its own COCO recipe: 300 epochs of batch 64, from scratch."""

from detectron2.config import LazyCall as L
from fvcore.common.param_scheduler import (
    CompositeParamScheduler,
    ConstantParamScheduler,
    CosineParamScheduler,
)

from priorseg.model_zoo import get_config

from ...common.coco import lr_multiplier, optimizer

_base = get_config("yolox_s")
model, dataloader, train = _base.model, _base.dataloader, _base.train

dataloader.train.total_batch_size = 64
dataloader.train.mapper.mixing[0].scale = [0.1, 2.0]
dataloader.train.mapper.mixing[1].prob = 1.0
train.update(epochs=300, closing_start=285 / 300, precision="float32")

optimizer.update(nesterov=True, weight_decay=5e-4)
optimizer.params.decay_biases = False
lr_multiplier.update(iters=None, share=5 / 300, start=0.0, power=2)
lr_multiplier.scheduler = L(CompositeParamScheduler)(
    schedulers=[
        L(ConstantParamScheduler)(value=1.0),
        L(CosineParamScheduler)(start_value=1.0, end_value=0.05),
        L(ConstantParamScheduler)(value=0.05),
    ],
    lengths=[5 / 300, 280 / 300, 15 / 300],
    interval_scaling=["rescaled"] * 3,
)

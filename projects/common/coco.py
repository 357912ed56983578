"""What the studies share: SGD in float32 from MSRA's ResNet-50, on COCO at 1333x800."""

from priorseg.model_zoo import get_config

_base = get_config("fcos_r50_original")
dataloader, train = _base.dataloader, _base.train
optimizer, lr_multiplier = _base.optimizer, _base.lr_multiplier
train.precision = "float32"

original_fcos = _base.model
# What those weights assume, to merge into another model.
msra = dict(
    pixel_mean=original_fcos.pixel_mean,
    pixel_std=original_fcos.pixel_std,
    backbone=dict(bottom_up=dict(stride_in_1x1=True)),
)

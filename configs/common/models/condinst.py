"""CondInst on ResNet-50."""

from detectron2.config import LazyCall as L

from priorseg.modeling import CondInst, DynamicMaskHead, MaskBranch

from .fcos import model

model._target_ = CondInst
model.selector.threshold_with_quality = True
model.mask_branch = L(MaskBranch)(
    in_channels="${..head.channels}", channels=128, depth=4, out_channels=8, norm="BN"
)
model.mask_head = L(DynamicMaskHead)(
    in_channels="${..head.channels}", channels="${..mask_branch.out_channels}", reach=8.0
)
model.max_masks = 500
model.glrdn = None

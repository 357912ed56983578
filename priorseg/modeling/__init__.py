"""The host models. Model files record these public names, so they stay where they are."""

from priorseg.modeling.backbones.resnet import ResNet
from priorseg.modeling.condinst.mask_branch import MaskBranch
from priorseg.modeling.condinst.mask_head import DynamicMaskHead
from priorseg.modeling.fcos.criterion import FCOSCriterion
from priorseg.modeling.fcos.head import DistanceDecoder, FCOSHead
from priorseg.modeling.fcos.selector import DetectionSelector
from priorseg.modeling.meta_arch.condinst import CondInst
from priorseg.modeling.meta_arch.fcos import FCOS

__all__ = [
    "FCOS",
    "CondInst",
    "DetectionSelector",
    "DistanceDecoder",
    "DynamicMaskHead",
    "FCOSCriterion",
    "FCOSHead",
    "MaskBranch",
    "ResNet",
]

"""The host models. Model files record these public names, so they stay where they are."""

from priorseg.modeling.backbones.darknet import PAFPN, CSPDarknet
from priorseg.modeling.backbones.resnet import ResNet
from priorseg.modeling.condinst.mask_branch import MaskBranch
from priorseg.modeling.condinst.mask_head import DynamicMaskHead
from priorseg.modeling.dense.selector import DetectionSelector
from priorseg.modeling.fcos.criterion import FCOSCriterion
from priorseg.modeling.fcos.head import DistanceDecoder, FCOSHead
from priorseg.modeling.meta_arch.condinst import CondInst
from priorseg.modeling.meta_arch.fcos import FCOS
from priorseg.modeling.meta_arch.rcnn import FasterRCNN, MaskRCNN
from priorseg.modeling.meta_arch.yolox import YOLOX
from priorseg.modeling.rcnn.heads import CascadeMaskHeads, MaskHeads
from priorseg.modeling.yolox.criterion import YOLOXCriterion
from priorseg.modeling.yolox.head import YOLOXHead
from priorseg.modeling.yolox.simota import SimOTA

__all__ = [
    "FCOS",
    "PAFPN",
    "YOLOX",
    "CSPDarknet",
    "CascadeMaskHeads",
    "CondInst",
    "DetectionSelector",
    "DistanceDecoder",
    "DynamicMaskHead",
    "FCOSCriterion",
    "FCOSHead",
    "FasterRCNN",
    "MaskBranch",
    "MaskHeads",
    "MaskRCNN",
    "ResNet",
    "SimOTA",
    "YOLOXCriterion",
    "YOLOXHead",
]

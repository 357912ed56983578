"""The host models. Model files record these public names, so they stay where they are."""

from priorseg.modeling.backbones.darknet import PAFPN, CSPDarknet
from priorseg.modeling.backbones.light_fpn import LightFPN
from priorseg.modeling.backbones.resnet import ResNet
from priorseg.modeling.backbones.timm_backbone import TimmBackbone
from priorseg.modeling.condinst.mask_branch import DetailBranch, MaskBranch
from priorseg.modeling.condinst.mask_head import DynamicMaskHead, WindowMaskHead
from priorseg.modeling.dense.selector import DetectionSelector
from priorseg.modeling.fcos.aligned import AlignedCriterion
from priorseg.modeling.fcos.criterion import FCOSCriterion
from priorseg.modeling.fcos.head import DistanceDecoder, FCOSHead, LightHead
from priorseg.modeling.meta_arch.condinst import CondInst
from priorseg.modeling.meta_arch.condinst_fast import FastCondInst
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
    "AlignedCriterion",
    "CSPDarknet",
    "CascadeMaskHeads",
    "CondInst",
    "DetailBranch",
    "DetectionSelector",
    "DistanceDecoder",
    "DynamicMaskHead",
    "FCOSCriterion",
    "FCOSHead",
    "FastCondInst",
    "FasterRCNN",
    "LightFPN",
    "LightHead",
    "MaskBranch",
    "MaskHeads",
    "MaskRCNN",
    "ResNet",
    "SimOTA",
    "TimmBackbone",
    "WindowMaskHead",
    "YOLOXCriterion",
    "YOLOXHead",
]

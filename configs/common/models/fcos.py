"""FCOS on ResNet-50, in the improved recipe."""

from detectron2.config import LazyCall as L
from detectron2.modeling import FPN
from detectron2.modeling.backbone.fpn import LastLevelP6P7

from priorseg.modeling import (
    FCOS,
    DetectionSelector,
    DistanceDecoder,
    FCOSCriterion,
    FCOSHead,
    ResNet,
)

model = L(FCOS)(
    backbone=L(FPN)(
        bottom_up=L(ResNet)(depth=50, width=64, norm="FrozenBN", stride_in_1x1=False, freeze_at=2),
        in_features=["res3", "res4", "res5"],
        out_channels=256,
        top_block=L(LastLevelP6P7)(
            in_channels="${..out_channels}", out_channels="${..out_channels}", in_feature="p5"
        ),
    ),
    head=L(FCOSHead)(
        channels="${..backbone.out_channels}",
        num_classes=80,
        depth=4,
        norm_groups=32,
        centerness_from="box",
        box_bias=4.0,
    ),
    decoder=L(DistanceDecoder)(activation="relu"),
    criterion=L(FCOSCriterion)(size_limits=[64, 128, 256, 512], center_radius=1.5, box_loss="giou"),
    selector=L(DetectionSelector)(
        threshold=0.05,
        threshold_with_quality=False,
        per_level=1000,
        nms_threshold=0.6,
        max_detections=100,
    ),
    sgfem=None,
    second_head=True,
    pixel_mean=[123.675, 116.28, 103.53],
    pixel_std=[58.395, 57.12, 57.375],
)

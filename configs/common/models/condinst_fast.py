"""A light CondInst on MobileNetV3."""

from detectron2.config import LazyCall as L

from priorseg.modeling import (
    AlignedCriterion,
    DetailBranch,
    DetectionSelector,
    DistanceDecoder,
    FastCondInst,
    LightFPN,
    LightHead,
    TimmBackbone,
    WindowMaskHead,
)

model = L(FastCondInst)(
    backbone=L(LightFPN)(
        bottom_up=L(TimmBackbone)(
            name="mobilenetv3_large_100.ra_in1k",
            out_features=["res2", "res3", "res4", "res5"],
            freeze_at=2,
        ),
        channels=64,
        detail_channels=16,
        pooled=128,
    ),
    head=L(LightHead)(channels="${..backbone.channels}", num_classes=80, depth=2),
    decoder=L(DistanceDecoder)(num_levels=3, activation="exp_stride"),
    criterion=L(AlignedCriterion)(points_each=10, power=6.0, box_weight=2.0),
    selector=L(DetectionSelector)(
        threshold=0.1**2, per_level=300, nms_threshold=0.5, max_detections=100
    ),
    mask_branch=L(DetailBranch)(
        in_channels="${..head.channels}", channels="${..backbone.detail_channels}", out_channels=8
    ),
    mask_head=L(WindowMaskHead)(
        in_channels="${..head.channels}",
        channels="${..mask_branch.out_channels}",
        cells=32,
        margin=0.15,
    ),
    max_masks=96,
    mask_weight=2.0,
    sgfem=None,
    second_head=False,
    glrdn=None,
    pixel_mean=[123.675, 116.28, 103.53],
    pixel_std=[58.395, 57.12, 57.375],
)

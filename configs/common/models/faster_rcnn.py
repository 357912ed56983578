"""Faster R-CNN on ResNet-50, with the settings of Detectron2's model zoo."""

from detectron2.config import LazyCall as L
from detectron2.layers import ShapeSpec
from detectron2.modeling import FPN, StandardROIHeads
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.proposal_generator import RPN, StandardRPNHead
from detectron2.modeling.roi_heads import FastRCNNConvFCHead, FastRCNNOutputLayers

from priorseg.modeling import FasterRCNN, ResNet

model = L(FasterRCNN)(pixel_mean=[123.675, 116.28, 103.53], pixel_std=[58.395, 57.12, 57.375])

model.backbone = L(FPN)(
    bottom_up=L(ResNet)(
        depth=50,
        width=64,
        norm="FrozenBN",
        stride_in_1x1=False,
        freeze_at=2,
        out_features="${..in_features}",
    ),
    in_features=["res2", "res3", "res4", "res5"],
    out_channels=256,
    top_block=L(LastLevelMaxPool)(),
)

model.proposal_generator = L(RPN)(
    in_features=["p2", "p3", "p4", "p5", "p6"],
    anchor_generator=L(DefaultAnchorGenerator)(
        strides=[4, 8, 16, 32, 64],
        sizes=[[32], [64], [128], [256], [512]],
        aspect_ratios=[0.5, 1.0, 2.0],
        offset=0.0,
    ),
    head=L(StandardRPNHead)(in_channels="${...backbone.out_channels}", num_anchors=3),
    box2box_transform=L(Box2BoxTransform)(weights=[1.0, 1.0, 1.0, 1.0]),
    anchor_matcher=L(Matcher)(
        thresholds=[0.3, 0.7], labels=[0, -1, 1], allow_low_quality_matches=True
    ),
    batch_size_per_image=256,
    positive_fraction=0.5,
    # In training, and at test time.
    pre_nms_topk=[2000, 1000],
    post_nms_topk=[1000, 1000],
    nms_thresh=0.7,
)

model.roi_heads = L(StandardROIHeads)(
    num_classes=80,
    proposal_matcher=L(Matcher)(thresholds=[0.5], labels=[0, 1]),
    batch_size_per_image=512,
    positive_fraction=0.25,
    box_in_features=["p2", "p3", "p4", "p5"],
    box_pooler=L(ROIPooler)(
        output_size=7,
        scales=[1 / 4, 1 / 8, 1 / 16, 1 / 32],
        sampling_ratio=0,
        pooler_type="ROIAlignV2",
    ),
    box_head=L(FastRCNNConvFCHead)(
        input_shape=L(ShapeSpec)(channels="${....backbone.out_channels}", height=7, width=7),
        conv_dims=[],
        fc_dims=[1024, 1024],
    ),
    box_predictor=L(FastRCNNOutputLayers)(
        input_shape=L(ShapeSpec)(channels="${...box_head.fc_dims.1}"),
        num_classes="${..num_classes}",
        box2box_transform=L(Box2BoxTransform)(weights=[10.0, 10.0, 5.0, 5.0]),
        test_score_thresh=0.05,
        test_nms_thresh=0.5,
        test_topk_per_image=100,
    ),
)

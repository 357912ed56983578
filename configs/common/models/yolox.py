"""YOLOX-S. It takes raw BGR pixels."""

from detectron2.config import LazyCall as L

from priorseg.modeling import (
    PAFPN,
    YOLOX,
    CSPDarknet,
    DetectionSelector,
    SimOTA,
    YOLOXCriterion,
    YOLOXHead,
)

model = L(YOLOX)(
    backbone=L(PAFPN)(bottom_up=L(CSPDarknet)(width=32, depth=1), depth="${.bottom_up.depth}"),
    head=L(YOLOXHead)(width="${..backbone.bottom_up.width}", channels=128, num_classes=80),
    criterion=L(YOLOXCriterion)(
        assigner=L(SimOTA)(center_radius=2.5),
        l1_start="${train.closing_start}",
        max_iter="${train.max_iter}",
    ),
    selector=L(DetectionSelector)(
        threshold=0.01,
        root=False,
        one_class=True,
        per_level=1000,
        nms_threshold=0.65,
        max_detections=100,
    ),
    sgfem=None,
    pixel_mean=[0.0, 0.0, 0.0],
    pixel_std=[1.0, 1.0, 1.0],
    padding=114,
)

"""Cascade Mask R-CNN on ResNet-50: three stages, each with a box head and a mask head."""

from priorseg.modeling import CascadeMaskHeads

from .mask_rcnn import model

_heads = model.roi_heads
_heads._target_ = CascadeMaskHeads

# Each part goes into a list, one level deeper, so its references are written again.
for _part in (_heads.box_head, _heads.mask_head):
    _part.input_shape.channels = "${.....backbone.out_channels}"
for _part in (_heads.box_predictor, _heads.mask_head):
    _part.num_classes = "${...num_classes}"
_heads.box_predictor.input_shape.channels = "${....box_heads.0.fc_dims.1}"
_heads.box_predictor.cls_agnostic_bbox_reg = True
for _name in ("proposal_matcher", "box_head", "box_predictor", "mask_head"):
    _heads[f"{_name}s"] = [_heads.pop(_name)] * 3

_heads.proposal_matchers[1].thresholds = [0.6]
_heads.proposal_matchers[2].thresholds = [0.7]
_heads.box_predictors[1].box2box_transform.weights = [20.0, 20.0, 10.0, 10.0]
_heads.box_predictors[2].box2box_transform.weights = [30.0, 30.0, 15.0, 15.0]

"""How many detections a model may give for an image."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from detectron2.modeling.proposal_generator import RPN
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from torch import nn

from priorseg.limits import USUAL_CAP
from priorseg.modeling.dense.selector import DetectionSelector


def candidates_for(cap: int) -> int:
    """How many must reach NMS, where several are on each object."""
    return 6 * cap


def detection_cap(model: nn.Module) -> int:
    caps = [x.max_detections for x in model.modules() if isinstance(x, DetectionSelector)]
    caps += [x.test_topk_per_image for x in model.modules() if isinstance(x, FastRCNNOutputLayers)]
    return max(caps, default=USUAL_CAP)


def raised_cap(model: nn.Module, cap: int) -> AbstractContextManager[None]:
    """Within the block, a model whose cap is lower has this one."""
    changes: list[tuple[nn.Module, str, Any]] = []
    least = candidates_for(cap)
    for x in model.modules() if cap > detection_cap(model) else ():
        if isinstance(x, DetectionSelector):
            changes += [(x, "max_detections", cap), (x, "per_level", max(x.per_level, least))]
        elif isinstance(x, FastRCNNOutputLayers):
            changes.append((x, "test_topk_per_image", cap))
        elif isinstance(x, RPN):
            for name in ("pre_nms_topk", "post_nms_topk"):
                counts = {mode: max(count, least) for mode, count in getattr(x, name).items()}
                changes.append((x, name, counts))
    return _changed(changes)


def without_threshold(model: nn.Module) -> AbstractContextManager[None]:
    """Within the block, the model gives its best detections, however low they score."""
    names = {DetectionSelector: "threshold", FastRCNNOutputLayers: "test_score_thresh"}
    return _changed(
        [(x, names[y], 0.0) for x in model.modules() for y in names if isinstance(x, y)]
    )


@contextmanager
def _changed(changes: list[tuple[nn.Module, str, Any]]) -> Iterator[None]:
    before = [(module, name, getattr(module, name)) for module, name, _ in changes]
    try:
        for change in changes:
            setattr(*change)
        yield
    finally:
        for change in before:
            setattr(*change)

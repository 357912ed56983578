"""Detectron2's own R-CNN checkpoints, whose names are priorseg's too."""

import re
from typing import Any

from priorseg.checkpoint.storage import State

# Constants that older releases of Detectron2 saved.
_UNUSED = re.compile(r"pixel_(mean|std)$|.*\.cell_anchors\.")
_CASCADE_STAGE = re.compile(r"roi_heads\.box_predictor\.\d+\.cls_score\.bias")
_MASK_HEAD = "roi_heads.mask_head."
_STEM_NORM = "backbone.bottom_up.stem.conv1.norm."


def is_rcnn(state: State) -> bool:
    return any(name.startswith("roi_heads.") for name in state)


def is_from_model_zoo(content: dict[str, Any]) -> bool:
    return content.get("__author__") == "Detectron2 Model Zoo"


def descends_from_msra(state: State) -> bool:
    """The MSRA ResNets' norms have learnt scales but no statistics, and training freezes them."""
    mean, scale = (state.get(_STEM_NORM + name) for name in ("running_mean", "weight"))
    return mean is not None and scale is not None and not mean.any() and bool((scale != 1).any())


def from_rcnn(state: State) -> State:
    """Detectron2's cascade has one mask head. A copy of it at each stage draws the same masks."""
    state = {name: value for name, value in state.items() if not _UNUSED.match(name)}
    stages = len(list(filter(_CASCADE_STAGE.match, state)))
    for name in [x for x in state if stages and re.match(rf"{_MASK_HEAD}\D", x)]:
        layer, value = name.removeprefix(_MASK_HEAD), state.pop(name)
        state |= {f"{_MASK_HEAD}{stage}.{layer}": value for stage in range(stages)}
    return state

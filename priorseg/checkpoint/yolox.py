"""The official YOLOX checkpoints, under priorseg's names."""

import re

from priorseg.checkpoint.storage import State

_PYRAMID = {
    "lateral_conv0": "narrow.0",
    "reduce_conv1": "narrow.1",
    "C3_p4": "to_finer.0",
    "C3_p3": "to_finer.1",
    "bu_conv2": "halve.0",
    "bu_conv1": "halve.1",
    "C3_n3": "to_coarser.0",
    "C3_n4": "to_coarser.1",
    "backbone.stem.conv": "bottom_up.stem",
    **{f"backbone.dark{n + 2}": f"bottom_up.stages.{n}" for n in range(4)},
}
_HEAD = {
    "stems": "stem",
    "cls_convs": "class_tower",
    "reg_convs": "box_tower",
    "cls_preds": "classifier",
    "reg_preds": "box",
    "obj_preds": "objectness",
}
_RENAMES = [
    *((rf"^backbone\.{theirs}\.", f"backbone.{ours}.") for theirs, ours in _PYRAMID.items()),
    *((rf"^head\.{theirs}\.(\d)\.", rf"head.levels.\1.{ours}.") for theirs, ours in _HEAD.items()),
    *((rf"\.m\.(\d+)\.conv{n + 1}\.", rf".blocks.\1.{n}.") for n in range(2)),
    (r"(stages\.3\.1)\.conv2\.", r"\1.exit."),  # the pooling layer has no bypass
    (r"\.conv1\.", ".entry."),
    (r"\.conv2\.", ".bypass."),
    (r"\.conv3\.", ".exit."),
    (r"\.conv\.weight$", ".weight"),
    (r"\.bn\.", ".norm."),
]


def is_yolox(state: State) -> bool:
    return "head.obj_preds.0.weight" in state


def from_yolox(state: State) -> State:
    return {_renamed(name): value for name, value in state.items()}


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name

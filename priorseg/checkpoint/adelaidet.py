"""AdelaiDet's FCOS and CondInst checkpoints, under priorseg's names."""

import re

import torch

from priorseg.checkpoint.storage import State

_HEAD = "proposal_generator.fcos_head."
# Constants, a step counter, and the `_sem` models' training-only branch.
_UNUSED = re.compile(
    r"pixel_(mean|std)$|mask_head\.(sizes_of_interest|_iter)$|mask_branch\.(seg_head|logits)\."
)
_RENAMES = [
    (rf"^{_HEAD}cls_logits\.", "head.classifier."),
    (rf"^{_HEAD}bbox_pred\.", "head.box."),
    (rf"^{_HEAD}ctrness\.", "head.centerness."),
    (r"^(mask_branch\.\w+\.\d+)\.0\.", r"\1."),
    (r"^(mask_branch\.\w+\.\d+)\.1\.", r"\1.norm."),
    (r"^controller\.", "mask_head.controller."),
]


def is_adelaidet(state: State) -> bool:
    return any(name.startswith(_HEAD) for name in state)


def looks_published(state: State) -> bool:
    """Whether it is shaped like AdelaiDet's published COCO models: R50 or R101, 80 classes."""
    bottlenecks = "backbone.bottom_up.res4.5.conv3.weight" in state
    return bottlenecks and len(state.get(f"{_HEAD}cls_logits.bias", ())) == 80


def from_adelaidet(state: State) -> State:
    scales = sorted(name for name in state if name.startswith(f"{_HEAD}scales."))
    kept = {name: x for name, x in state.items() if name not in scales and not _UNUSED.match(name)}
    renamed = {priorseg_name(name): value for name, value in kept.items()}
    if scales:
        renamed["decoder.scales"] = torch.cat([state[name].flatten() for name in scales])
    return renamed


def priorseg_name(name: str) -> str:
    if tower := re.fullmatch(rf"{_HEAD}(cls|bbox)_tower\.(\d+)\.(\w+)", name):
        # Its towers are flat lists of convolution, norm, ReLU.
        block, position = divmod(int(tower[2]), 3)
        kind = "class" if tower[1] == "cls" else "box"
        return f"head.{kind}_tower.{block}.{'norm.' if position else ''}{tower[3]}"
    name = re.sub(r"^mask_branch\.tower\.\d+\.(weight|bias)$", r"mask_branch.output.\1", name)
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name

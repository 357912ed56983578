"""The layers that have rows for each class, in every family."""

import re
from collections.abc import Sequence

from torch import Tensor

from priorseg.checkpoint.storage import State

# By the layer's name: the rows that a class has, and the background's rows after them all.
_LAYOUTS = {
    r"classifier": (1, 0),
    r"cls_score": (1, 1),
    r"box_predictor\.bbox_pred": (4, 0),
    r"mask_head(\.\d+)?\.predictor": (1, 0),
}


def count_classes(state: State) -> int | None:
    """Under SODet, the second network's."""
    for name, value in state.items():
        layout = _layout(name)
        if layout and re.search("classifier|cls_score", name) and not name.startswith("first."):
            return len(value) - layout[1]
    return None


def carry_over(
    name: str,
    given: Tensor,
    fresh: Tensor,
    classes: Sequence[str],
    given_classes: Sequence[str] | None,
) -> Tensor:
    """`given`; or, of a class layer, `fresh` with the rows of the classes that both models name."""
    layout = _layout(name)
    if layout is None or given.shape[1:] != fresh.shape[1:]:
        return given
    rows, background = layout
    class_agnostic = len(fresh) != rows * len(classes) + background
    if len(given) == len(fresh) and (given_classes is None or class_agnostic):
        return given
    known, result = dict(zip(given_classes or (), given.split(rows), strict=False)), fresh.clone()
    for label, place in zip(classes, result.split(rows), strict=False):
        place.copy_(known.get(label, place))
    # The background's score means something only beside the class scores that it was learnt with.
    if background and not known.keys().isdisjoint(classes):
        result[-background:] = given[-background:]
    return result


def _layout(name: str) -> tuple[int, int] | None:
    layouts = _LAYOUTS.items()
    return next((x for layer, x in layouts if re.search(rf"{layer}\.(weight|bias)$", name)), None)

"""Building what a model file describes, from model and transform classes alone."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from detectron2.data.transforms import Augmentation
from detectron2.layers import ShapeSpec
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from torch import nn

from priorseg.errors import UserError

_PACKAGES = (
    "priorseg.modeling.",
    "priorseg.priors.",
    "detectron2.modeling.",
    "detectron2.layers.",
    "detectron2.data.transforms.",
)
_KINDS = (nn.Module, Augmentation, ShapeSpec, Matcher, Box2BoxTransform)


def build(description: Any, trust: Sequence[type] = ()) -> Any:
    """Like Detectron2's `instantiate`, on plain values. `trust` adds the caller's own classes."""
    if isinstance(description, list):
        return [build(x, trust) for x in description]
    if not isinstance(description, Mapping):
        return description
    target = _resolve(description["_target_"], trust) if "_target_" in description else None
    arguments = {key: build(x, trust) for key, x in description.items() if key != "_target_"}
    return arguments if target is None else target(**arguments)


def _resolve(name: object, trust: Sequence[type]) -> type:
    module, _, attribute = str(name).rpartition(".")
    for own in trust:
        if own.__name__ == attribute and f"{own.__module__}.".startswith(f"{module}."):
            return own
    found = None
    # Importing a module runs it, so the name is checked first. A listed module also holds all
    # that it imports, so what counts is the object.
    if f"{module}.".startswith(_PACKAGES):
        try:
            found = getattr(import_module(module), attribute, None)
        except ImportError:
            found = None
    if (
        isinstance(found, type)
        and issubclass(found, _KINDS)
        and f"{found.__module__}.".startswith(_PACKAGES)
        # These wrappers build whatever an MMDetection config names.
        and "mmdet" not in found.__module__
    ):
        return found
    raise UserError(
        f"The model file names {name!r}, which is not a model or transform class of priorseg or "
        "Detectron2. If the class is your own, open the file with priorseg.load(path, trust=[cls])."
    )

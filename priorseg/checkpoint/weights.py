"""Putting weights into a model. A weight that does not fit is an error, never a warning."""

import logging
from collections.abc import Collection, Sequence

from torch import nn

from priorseg.checkpoint.class_layers import carry_over
from priorseg.checkpoint.storage import State
from priorseg.errors import UserError
from priorseg.files import StrPath
from priorseg.modeling.backbones.imagenet import BACKBONE, is_from_imagenet

logger = logging.getLogger(__name__)


def load_exactly(model: nn.Module, state: State, source: StrPath) -> None:
    _require_fit(model.state_dict(), state, source, may_lack=())
    model.load_state_dict(state)


def initialize(
    model: nn.Module,
    state: State,
    source: StrPath,
    classes: Sequence[str],
    source_classes: Sequence[str] | None,
) -> None:
    """Start a model from another's weights, or a backbone's.

    A part of which `state` has nothing at all starts afresh. Class layers keep the rows of the
    classes that both models name.
    """
    own = model.state_dict()
    parts = {_part(name) for name in state} | {BACKBONE}
    fresh = {name for name in own if _part(name) not in parts}
    state = {
        name: carry_over(name, x, own[name], classes, source_classes) if name in own else x
        for name, x in state.items()
    }
    _require_fit(own, state, source, may_lack=fresh)
    model.load_state_dict(state, strict=False)
    new_parts = sorted({_part(name) for name in own} - parts)
    logger.info(
        "Started from %s; it has no weights for: %s.", source, ", ".join(new_parts) or "nothing"
    )


def _part(name: str) -> str:
    if name.startswith(BACKBONE):
        added = "added channels" if name.endswith("extra_weight") else "global context"
        return BACKBONE if is_from_imagenet(name) else added
    if name.startswith("roi_heads."):
        return name.split(".")[1]
    return "pyramid" if name.startswith("backbone.") else name.split(".")[0]


def _require_fit(own: State, state: State, source: StrPath, may_lack: Collection[str]) -> None:
    problems = {
        "not in the model": [name for name in state if name not in own],
        "not in the file": [
            name
            for name in own
            if name not in state
            and name not in may_lack
            and not name.endswith("num_batches_tracked")
        ],
        "of another shape": [
            f"{name} ({list(value.shape)}, not {list(own[name].shape)})"
            for name, value in state.items()
            if name in own and value.shape != own[name].shape
        ],
    }
    if any(problems.values()):
        lines = [
            f"  {len(x)} {kind}, such as {', '.join(x[:2])}" for kind, x in problems.items() if x
        ]
        raise UserError(
            "\n".join([f"The weights in {source} do not fit the model:", *lines])
            + "\nUse the config, and the priors, that they were trained with."
        )

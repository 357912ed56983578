"""Crossing between OmegaConf's world and plain Python values."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from detectron2.utils.registry import _convert_target_to_string
from omegaconf import MISSING, OmegaConf

from priorseg.errors import UserError


def to_plain(value: Any) -> Any:
    """Dicts, lists and scalars alone: references resolved, and `_target_`s named by strings."""
    if OmegaConf.is_config(value):
        value = OmegaConf.to_container(value, resolve=True)
    if isinstance(value, Mapping):
        return {
            key: _convert_target_to_string(x) if key == "_target_" and callable(x) else to_plain(x)
            for key, x in value.items()
        }
    if isinstance(value, list | tuple):
        return [to_plain(x) for x in value]
    return value.item() if isinstance(value, np.generic) else value


def literal(text: object) -> str:
    """A user's text, escaped so that a config does not read "${...}" in it as a reference."""
    if text == MISSING:
        raise UserError(f"A config reads the name {MISSING} as a missing value. Choose another.")
    return re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + "\\${", str(text))

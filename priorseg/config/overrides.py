"""`key=value` overrides, where a key that would do nothing is an error."""

import inspect
from collections.abc import Sequence
from typing import Any

from detectron2.utils.registry import locate
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from priorseg.config.editing import PRIORS, set_epochs
from priorseg.errors import UserError, suggestion


def apply_overrides(cfg: DictConfig, overrides: Sequence[str]) -> None:
    """A key must be in the config, or be an argument of the class that its parent builds."""
    for text in overrides:
        try:
            override = OverridesParser.create().parse_override(text)
            if override.is_delete() or override.is_sweep_override():
                raise HydraException("write a list as [a,b], and quote text that has commas")
            _set(cfg, override.key_or_group, override.value())
        except (HydraException, OmegaConfBaseException) as error:
            raise UserError(
                f"Cannot read {text!r} as key=value: {str(error).splitlines()[0]}"
            ) from error


def _set(cfg: DictConfig, key: str, value: Any) -> None:
    path = key.split(".")
    # Under SODet, the host's keys are still reached as model.*.
    if path[0] == "model" and path[1:] and _is_the_hosts(cfg.model, path[1]):
        path.insert(1, "second")
    if isinstance(value, dict) and "_target_" not in value:
        for name, entry in value.items():
            _set(cfg, f"{key}.{name}", entry)
        return
    node: Any = cfg
    for depth, name in enumerate(path):
        parent = ".".join(path[:depth])
        if not OmegaConf.is_config(node):
            hint = " A prior is added with --with." if path[depth - 1] in (*PRIORS, "shift") else ""
            raise UserError(f"Cannot set {key}: {parent} is {node}, which has no keys.{hint}")
        # An argument that the config leaves out has no keys to go on into.
        known = (
            _keys(node)
            if depth == len(path) - 1 or isinstance(node, ListConfig)
            else list(map(str, node))
        )
        if name not in known:
            prefix = f"{parent}." if parent else ""
            near = suggestion(name, known).replace("mean ", f"mean {prefix}")
            raise UserError(f"The config has no {prefix}{name}.{near or _elsewhere(cfg, path[-1])}")
        node = node[int(name)] if isinstance(node, ListConfig) else node.get(name)
    not_a_number = isinstance(node, int | float) and isinstance(value, str)
    not_a_list = isinstance(node, ListConfig) and not isinstance(value, list | None)
    if (not_a_number or not_a_list) and "${" not in str(value):
        raise UserError(f"{key} is like {node}, so it cannot be {value!r}.")
    if key == "train.epochs":
        set_epochs(cfg, value)
    else:
        OmegaConf.update(cfg, ".".join(path), value, merge=False)


def _is_the_hosts(model: DictConfig, name: str) -> bool:
    if "second" not in model or name in _keys(model):
        return False
    return name in _keys(model.second) or not suggestion(name, _keys(model))


def _keys(node: DictConfig | ListConfig) -> list[str]:
    if isinstance(node, ListConfig):
        return [str(index) for index in range(len(node))]
    keys = [str(key) for key in node]
    if "_target_" in node:
        target = locate(node._target_) if isinstance(node._target_, str) else node._target_
        # A class that takes **arguments hands them to its base.
        for maker in getattr(target, "__mro__", [target]):
            parameters = inspect.signature(maker).parameters.values()
            keys += [x.name for x in parameters if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)]
            if all(x.kind != x.VAR_KEYWORD for x in parameters):
                break
    return keys


def _elsewhere(cfg: DictConfig, name: str) -> str:
    """Suggest a key of the same name in another place."""
    pending: list[tuple[str, Any]] = [("", OmegaConf.to_container(cfg))]
    for prefix, node in pending:
        if name in node:
            return f" Did you mean {prefix}{name}?"
        pending += [(f"{prefix}{key}.", x) for key, x in node.items() if isinstance(x, dict)]
    return ""

"""ImageNet weights under a detector's names, and the paths that fetch them.

`timm://NAME` is for Detectron2's ResNet, and `timm://features/NAME` for a `TimmBackbone`.
"""

import os
import re
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from detectron2.utils.file_io import PathHandler, PathManager
from torch import Tensor

from priorseg.errors import UserError, suggestion
from priorseg.files import replaced_atomically

BACKBONE = "backbone.bottom_up."
FEATURES = "features/"
_RENAMES = [
    (r"^(conv1|bn1)\.", r"stem.\1."),
    (r"^layer(\d)\.", lambda match: f"res{int(match[1]) + 1}."),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
]


def is_from_imagenet(name: str) -> bool:
    """Whether a weight is the classifier's, and not SODet's or GCNet's addition to it."""
    return BACKBONE in name and not re.search(r"\.activation\.|\.extra_weight$", name)


def backbone_weights(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """A classifier's weights, named as in torchvision, timm or Detectron2, as a detector's."""
    renamed = {}
    for name, value in state.items():
        if re.search(r"(^|\.)(fc\d*|linear)\.|num_batches_tracked$", name):
            continue
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
        renamed[BACKBONE + name] = value
    return renamed


def timm_features(name: str, **options: Any) -> Any:
    """timm's network without its classifier."""
    import timm

    # A name with a source, such as hf-hub:, would let a model file choose what is fetched.
    if ":" in name or not timm.is_model(name):
        raise UserError(f"timm has no model {name}.{suggestion(name, timm.list_models())}")
    if name.startswith("swin"):
        options["strict_img_size"] = False
    try:
        return timm.create_model(name, features_only=True, **options)
    except RuntimeError as error:
        raise UserError(f"timm cannot make a backbone of {name}: {error}") from error


def timm_normalization(name: str) -> tuple[list[float], list[float]]:
    """The mean and std of the RGB pixels, from 0 to 255, that its weights were trained on."""
    with torch.device("meta"):
        facts = timm_features(name).pretrained_cfg
    mean, std = ([round(255 * x, 4) for x in facts[key]] for key in ("mean", "std"))
    return mean, std


def timm_backbone_weights(name: str, state: dict[str, Tensor] | None = None) -> dict[str, Tensor]:
    """A classifier's weights as a `TimmBackbone`'s: `state`, or else those on the hub."""
    import timm

    source = None if state is None else {"state_dict": state}
    if source is not None:
        try:  # Without its classifier, timm would let any file pass.
            timm.create_model(name, pretrained=True, pretrained_cfg_overlay=deepcopy(source))
        except (RuntimeError, KeyError) as error:
            raise UserError(
                f"The file to start from does not hold timm's weights for {name}: "
                f"{str(error)[:300]}\nGive the file from its page on the hub, or change --backbone."
            ) from error
    network = timm_features(name, pretrained=True, pretrained_cfg_overlay=source)
    return network.state_dict(prefix=f"{BACKBONE}network.")


class _TimmPaths(PathHandler):
    PREFIX = "timm://"

    def _get_supported_prefixes(self) -> list[str]:
        return [self.PREFIX]

    def _get_local_path(self, path: str, **_: Any) -> str:
        from huggingface_hub import cached_assets_path

        name = path.removeprefix(self.PREFIX)
        file = Path(cached_assets_path("priorseg", "timm"), re.sub(r"[^\w.-]", "_", name) + ".pth")
        if not file.exists():
            with replaced_atomically(file) as scratch:
                torch.save(_download(name), scratch)
        return os.fspath(file)


def _download(path: str) -> dict[str, Any]:
    import timm

    name = path.removeprefix(FEATURES)
    try:
        if name == path:
            state = timm.create_model(name, pretrained=True).state_dict()
            return {"model": backbone_weights(state), "__author__": "timm"}
        return {"model": timm_backbone_weights(name), "normalization": timm_normalization(name)}
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"Cannot get timm's {name} from the Hugging Face hub: {error}\n"
            "Give a local file of ImageNet weights with --init or train.init_checkpoint."
        ) from error


def register_timm_paths() -> None:
    PathManager.register_handler(_TimmPaths(), allow_override=True)

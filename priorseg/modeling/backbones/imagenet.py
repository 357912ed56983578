"""ImageNet ResNets under Detectron2's names, and `timm://NAME` paths that fetch them."""

import os
import re
from pathlib import Path
from typing import Any

import torch
from detectron2.utils.file_io import PathHandler, PathManager
from torch import Tensor

from priorseg.errors import UserError
from priorseg.files import replaced_atomically

BACKBONE = "backbone.bottom_up."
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
                torch.save(
                    {"model": backbone_weights(_download(name)), "__author__": "timm"}, scratch
                )
        return os.fspath(file)


def _download(name: str) -> dict[str, Tensor]:
    import timm

    try:
        return timm.create_model(name, pretrained=True).state_dict()
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"Cannot get timm's {name} from the Hugging Face hub: {error}\n"
            "Give a local file of ImageNet weights with --init or train.init_checkpoint."
        ) from error


def register_timm_paths() -> None:
    PathManager.register_handler(_TimmPaths(), allow_override=True)

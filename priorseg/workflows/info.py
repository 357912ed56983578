"""What a model is, and what it costs."""

from copy import deepcopy
from dataclasses import asdict
from typing import Any

import torch
from detectron2.config import instantiate
from omegaconf import DictConfig
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from priorseg.checkpoint import read_model
from priorseg.checkpoint.model_file import FORMAT_VERSION
from priorseg.checkpoint.starts import Conventions
from priorseg.config import host
from priorseg.files import StrPath
from priorseg.modeling import CondInst
from priorseg.priors import SODet

# The size at which the thesis counts.
_HEIGHT, _WIDTH = 800, 1280


def describe_config(cfg: DictConfig) -> dict[str, Any]:
    cfg = deepcopy(cfg)
    if "second" in cfg.model and cfg.model.first.path is None:
        cfg.model.first = instantiate(host(cfg))
    return _costs(instantiate(cfg.model))


def describe_model(path: StrPath) -> dict[str, Any]:
    model, card = read_model(path)
    network = card.architecture.get("second", card.architecture)
    conventions = Conventions.of(network, card.preprocessing["image_format"])
    return _costs(model) | {
        "format_version": FORMAT_VERSION,
        "classes": card.classes,
        "category_ids": card.category_ids,
        "preprocessing": asdict(conventions) | card.preprocessing,
        "validation": card.scores,
    }


def _costs(model: nn.Module) -> dict[str, Any]:
    """As the thesis counts: trainable parameters, and SGFEM's auxiliary classifier included."""
    networks = [model.first, model.second] if isinstance(model, SODet) else [model]
    priors = [name for name in ("sgfem", "glrdn") if getattr(networks[-1], name, None) is not None]
    summary = {
        "model": type(networks[-1]).__name__,
        "priors": priors + ["sodet"] * isinstance(model, SODet),
        "parameters": sum(x.numel() for x in model.parameters() if x.requires_grad),
        "all_parameters": sum(x.numel() for x in model.parameters()),
    }
    inference, auxiliary = (sum(x) for x in zip(*map(_gmacs, networks), strict=True))
    return summary | {
        "gmacs": round(inference + auxiliary, 3),
        "gmacs_inference": round(inference, 3),
        "input_size": [_WIDTH, _HEIGHT],
    }


def _gmacs(network: Any) -> tuple[float, float]:
    """The dense layers' multiply-adds, in billions: at inference, and in training alone."""
    network.to("meta").eval()
    with FlopCounterMode(display=False) as inference:
        dense = network.dense(
            torch.empty(1, len(network.pixel_mean), _HEIGHT, _WIDTH, device="meta")
        )
        if isinstance(network, CondInst):
            network.mask_branch(dense.features)
    with FlopCounterMode(display=False) as auxiliary:
        if network.sgfem is not None:
            network.sgfem.aux_logits(dense.sub_grid)
    return inference.get_total_flops() / 2e9, auxiliary.get_total_flops() / 2e9

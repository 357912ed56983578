"""What a model is, and what it costs."""

from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from detectron2.config import instantiate
from omegaconf import DictConfig
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from priorseg.checkpoint import read_model
from priorseg.checkpoint.model_file import CARD_KEY
from priorseg.checkpoint.starts import Conventions
from priorseg.checkpoint.storage import read_checkpoint
from priorseg.config import host
from priorseg.export.formats import exported_file
from priorseg.files import StrPath
from priorseg.inference.exported import ExportedPredictor
from priorseg.modeling import YOLOX, CondInst, FasterRCNN
from priorseg.priors import SODet


def describe_config(cfg: DictConfig) -> dict[str, Any]:
    cfg = deepcopy(cfg)
    if "second" in cfg.model and cfg.model.first.path is None:
        cfg.model.first = instantiate(host(cfg))
    return _costs(instantiate(cfg.model))


def describe_model(path: StrPath) -> dict[str, Any]:
    if exported := exported_file(Path(path)):
        predictor = ExportedPredictor(*exported, torch.device("cpu"))
        card, facts = predictor.card, {"format": predictor.kind, "precision": predictor.precision}
    else:
        model, card = read_model(path)
        facts = _costs(model) | {
            "format_version": read_checkpoint(path)[CARD_KEY]["format_version"]
        }
    network = card.architecture.get("second", card.architecture)
    conventions = Conventions.of(network, card.preprocessing["image_format"])
    return facts | {
        "classes": card.classes,
        "category_ids": card.category_ids,
        "preprocessing": asdict(conventions) | card.preprocessing,
        "validation": card.scores,
        "threshold": card.threshold,
        "held_out": card.held_out and card.held_out | {"images": len(card.held_out["images"])},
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
        "input_size": list(_input_size(networks[-1])[::-1]),
    }


def _input_size(network: nn.Module) -> tuple[int, int]:
    """The height and width at which its paper counts."""
    return (640, 640) if isinstance(network, YOLOX) else (800, 1280)


def _gmacs(network: Any) -> tuple[float, float]:
    """The layers' multiply-adds, in billions: at inference, and in training alone."""
    network.to("meta").eval()
    images = torch.empty(1, len(network.pixel_mean), *_input_size(network), device="meta")
    with FlopCounterMode(display=False) as inference:
        if isinstance(network, FasterRCNN):
            _run_rcnn(network, images)
        else:
            dense = network.dense(images)
        if isinstance(network, CondInst):
            network.mask_features(dense)
    with FlopCounterMode(display=False) as auxiliary:
        if getattr(network, "sgfem", None) is not None:
            network.sgfem.aux_logits(dense.sub_grid)
    return inference.get_total_flops() / 2e9, auxiliary.get_total_flops() / 2e9


def _run_rcnn(network: Any, images: Tensor) -> None:
    """With all the proposals that it keeps at test time, and 100 masks."""
    maps, rpn, heads = network.backbone(images), network.proposal_generator, network.roi_heads
    rpn.rpn_head([maps[name] for name in rpn.in_features])

    def stages(head: nn.Module) -> list[Any]:
        return list(head) if isinstance(head, nn.ModuleList) else [head]

    def pooled(count: int, pooler: Any) -> Tensor:
        return images.new_empty(count, maps[heads.box_in_features[0]].shape[1], *pooler.output_size)

    for head, predictor in zip(stages(heads.box_head), stages(heads.box_predictor), strict=True):
        predictor(head(pooled(rpn.post_nms_topk[False], heads.box_pooler)))
    for head in stages(heads.mask_head) if heads.mask_on else ():
        head.layers(pooled(100, heads.mask_pooler))

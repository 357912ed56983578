"""Other libraries' models as their makers run them: float32, SGD, 80 classes, 100 detections.

AdelaiDet and YOLOX take part if their checkouts are on PYTHONPATH.
"""

import itertools
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import torch
from detectron2 import model_zoo
from detectron2.config import get_cfg
from detectron2.engine import SimpleTrainer
from detectron2.modeling import build_model
from detectron2.solver import build_optimizer
from torchvision.models.detection import fcos_resnet50_fpn
from torchvision.ops import FrozenBatchNorm2d, box_convert
from work import Batch, tamed

Step = Callable[[], Any]
_ZOO = {
    "mask": "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
    "cascade": "Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml",
}


def stub_unused(*names: str) -> None:
    """Packages that a peer imports for other models than the one that is timed."""
    sys.modules.update(dict.fromkeys(names, MagicMock()))


def adelaidet(batch: Batch, device: str) -> Step:
    stub_unused("adet._C", "rapidfuzz", "skimage", "skimage.color")
    from adet.config import get_cfg

    cfg = get_cfg()
    checkout = Path(find_spec("adet").origin).parents[1]
    cfg.merge_from_file(str(checkout / "configs/CondInst/MS_R_50_1x.yaml"))
    return _detectron2_step(cfg, batch, device)


def detectron2(name: str, batch: Batch, device: str) -> Step:
    cfg = get_cfg()
    cfg.merge_from_file(model_zoo.get_config_file(_ZOO[name]))
    return _detectron2_step(cfg, batch, device)


def _detectron2_step(cfg: Any, batch: Batch, device: str) -> Step:
    cfg.MODEL.DEVICE, cfg.SOLVER.BASE_LR = device, 1e-6
    model = tamed(build_model(cfg), cfg.MODEL.PIXEL_STD[0])
    if "instances" in batch[0]:
        return SimpleTrainer(model, itertools.repeat(batch), build_optimizer(cfg, model)).run_step
    for key, bias in model.eval().named_parameters():
        if key.endswith("cls_score.bias"):
            bias.data[0] = 3.0
        elif key.endswith("cls_logits.bias"):
            bias.data.fill_(-2.0)
    return torch.no_grad()(lambda: model(batch)[0]["instances"])


def torchvision_fcos(batch: Batch, device: str) -> Step:
    """Its norms and first stages are frozen, as they are when it starts from ImageNet weights."""
    model = fcos_resnet50_fpn(weights_backbone=None, num_classes=80).to(device).train()
    for name, module in model.backbone.body.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            frozen = FrozenBatchNorm2d(module.num_features).to(device)
            frozen.weight.fill_(0.2 if name.endswith("bn3") else 1)
            model.backbone.body.set_submodule(name, frozen)
    for part in (model.backbone.body.conv1, model.backbone.body.layer1):
        part.requires_grad_(False)
    images = [x["image"].to(device) / 255 for x in batch]
    if "instances" not in batch[0]:
        model.eval().head.classification_head.cls_logits.bias.data.fill_(-2.0)
        return torch.no_grad()(lambda: model(images)[0]["scores"])
    truths = [x["instances"].to(device) for x in batch]
    targets = [{"boxes": x.gt_boxes.tensor, "labels": x.gt_classes} for x in truths]
    return _descent(model, lambda: sum(model(images, targets).values()))


def yolox(batch: Batch, device: str) -> Step:
    stub_unused("thop", "ninja", "loguru")
    from yolox.exp.yolox_base import Exp
    from yolox.utils import postprocess

    recipe = Exp()
    recipe.depth, recipe.width = 0.33, 0.5
    model, images = recipe.get_model().to(device), torch.stack([x["image"] for x in batch])
    images = images.to(device).float()
    if "instances" not in batch[0]:
        model.eval().head.initialize_biases(torch.tensor(-2.0).sigmoid().item())
        return torch.no_grad()(lambda: postprocess(model(images), 80, 0.01, 0.65)[0])
    labels = torch.zeros(len(batch), 120, 5, device=device)
    for rows, x in zip(labels, (x["instances"] for x in batch), strict=True):
        boxes = box_convert(x.gt_boxes.tensor, "xyxy", "cxcywh")
        rows[: len(x)] = torch.column_stack([x.gt_classes, boxes])
    return _descent(model.train(), lambda: model(images, labels)["total_loss"])


def _descent(model: torch.nn.Module, loss: Callable[[], Any]) -> Step:
    optimizer = torch.optim.SGD([x for x in model.parameters() if x.requires_grad], 1e-6, 0.9)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step

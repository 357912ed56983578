"""Weights to start from: a model file, another project's checkpoint, or an ImageNet ResNet."""

from dataclasses import dataclass
from typing import Any

import torch
from detectron2.checkpoint.c2_model_loading import convert_basic_c2_names
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from priorseg.checkpoint import adelaidet, rcnn, yolox
from priorseg.checkpoint.class_layers import count_classes
from priorseg.checkpoint.model_file import CARD_KEY, ModelCard
from priorseg.checkpoint.storage import State, read_checkpoint
from priorseg.errors import UserError
from priorseg.modeling.backbones.imagenet import (
    BACKBONE,
    backbone_weights,
    timm_backbone_weights,
    timm_normalization,
)


@dataclass(frozen=True)
class Conventions:
    """What a backbone's weights assume, and their shapes do not show."""

    image_format: str
    pixel_mean: list[float]
    pixel_std: list[float]
    stride_in_1x1: bool | None

    @classmethod
    def of(cls, model: dict[str, Any], image_format: str) -> "Conventions":
        """`model` is a host's architecture. It may be a stranger's, so only numbers are taken."""
        try:
            mean, std = ([float(x) for x in model[key]] for key in ("pixel_mean", "pixel_std"))
            stride = model["backbone"].get("bottom_up", {}).get("stride_in_1x1")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"The model's pixel_mean, pixel_std or backbone is malformed: {error}"
            ) from error
        return cls(image_format, mean, std, None if stride is None else bool(stride))

    def __str__(self) -> str:
        stride = {True: ", stride in the 1x1", False: ", stride in the 3x3", None: ""}
        colors = f"{self.image_format}, mean {self.pixel_mean}, std {self.pixel_std}"
        return colors + stride[self.stride_in_1x1]


MSRA = Conventions("BGR", [103.53, 116.28, 123.675], [1.0, 1.0, 1.0], stride_in_1x1=True)
TORCHVISION = Conventions("RGB", [123.675, 116.28, 103.53], [58.395, 57.12, 57.375], False)
RAW_BGR = Conventions("BGR", [0.0, 0.0, 0.0], [1.0, 1.0, 1.0], stride_in_1x1=None)
COCO = {x["name"]: x["id"] for x in COCO_CATEGORIES if x["isthing"]}


@dataclass(frozen=True)
class Start:
    state: State
    classes: list[str] | None = None
    conventions: Conventions | None = None  # None: the file does not say


def read_start(path: str, sodet_step: str, timm_name: str | None = None) -> Start:
    """
    Args:
        sodet_step: "first" or "second", the network to take if the file is a SODet model.
        timm_name: of the model's backbone, if it is one of timm's.
    """
    content = read_checkpoint(path)
    state = content["model"]
    if CARD_KEY in content:
        return _from_model_file(state, ModelCard.of_checkpoint(content, path), sodet_step)
    if adelaidet.is_adelaidet(state):
        raise UserError(f"{path} is AdelaiDet's. Start from what `priorseg convert` makes of it.")
    if yolox.is_yolox(state) or rcnn.is_rcnn(state):
        return import_detector(content)
    if "normalization" in content:
        mean, std = content["normalization"]
        model = {"pixel_mean": mean, "pixel_std": std, "backbone": {}}
        return Start(state, conventions=Conventions.of(model, "RGB"))
    if timm_name and not any(BACKBONE in name for name in state):
        conventions = Conventions("RGB", *timm_normalization(timm_name), stride_in_1x1=None)
        return Start(timm_backbone_weights(timm_name, state), conventions=conventions)
    if "res_conv1_bn_s" in state:
        return Start(backbone_weights(_from_caffe2(state)), conventions=MSRA)
    from_torchvision = "conv1.weight" in state or content.get("__author__") in (
        "torchvision",
        "timm",
    )
    if "conv1.weight" in state or "stem.conv1.weight" in state:
        state = backbone_weights(state)
    return Start(state, conventions=TORCHVISION if from_torchvision else None)


def import_detector(content: dict[str, Any]) -> Start:
    """A whole detector's checkpoint under priorseg's names, with what its maker implies."""
    state, conventions, published = content["model"], None, False
    if adelaidet.is_adelaidet(state):
        published = adelaidet.looks_published(state)
        state, conventions = adelaidet.from_adelaidet(state), MSRA if published else None
    elif yolox.is_yolox(state):
        state, conventions, published = yolox.from_yolox(state), RAW_BGR, True
    elif rcnn.is_rcnn(state):
        state, published = rcnn.from_rcnn(state), rcnn.is_from_model_zoo(content)
        conventions = MSRA if published or rcnn.descends_from_msra(state) else None
    is_coco = published and count_classes(state) == len(COCO)
    return Start(state, list(COCO) if is_coco else None, conventions)


def _from_model_file(state: State, card: ModelCard, sodet_step: str) -> Start:
    model, image_format = card.architecture, card.preprocessing["image_format"]
    if sodet_step in model:
        if sodet_step == "first" and model.get("swap_channels"):
            image_format = image_format[::-1]
        model, prefix = model[sodet_step], f"{sodet_step}."
        state = {
            name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)
        }
    return Start(state, card.classes, Conventions.of(model, image_format))


def _from_caffe2(blobs: State) -> State:
    """The MSRA ResNets, whose norms are a scale and a bias alone."""
    names = [name for name in blobs if not name.endswith("_momentum")]
    state = dict(zip(convert_basic_c2_names(names), (blobs[name] for name in names), strict=True))
    # R-50.pkl has a stem bias that Detectron2 leaves out too.
    state.pop("stem.conv1.bias", None)
    for name in [name for name in state if name.endswith(".norm.weight")]:
        norm = name.removesuffix("weight")
        state.setdefault(f"{norm}running_mean", torch.zeros_like(state[name]))
        state.setdefault(f"{norm}running_var", torch.ones_like(state[name]))
    return state

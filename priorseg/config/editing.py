"""The changes to a config that the command line's flags stand for."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import LazyCall, LazyConfig, instantiate
from detectron2.data import DatasetCatalog
from detectron2.data.transforms import ResizeShortestEdge
from omegaconf import DictConfig, OmegaConf

from priorseg.checkpoint.starts import Conventions
from priorseg.config.loading import shipped_folder
from priorseg.data import has_split
from priorseg.errors import UserError, require_choice
from priorseg.limits import USUAL_CAP
from priorseg.modeling import TimmBackbone
from priorseg.modeling.backbones.imagenet import FEATURES, timm_normalization
from priorseg.modeling.caps import candidates_for
from priorseg.plain import literal, to_plain

LONGEST_ASPECT = 5 / 3  # `--size` is the short side of pictures up to this shape
_SHIFTS = ("gada", "random_shift", "random_crop")
PRIORS = (*_SHIFTS, "sgfem", "glrdn", "sodet")


def host(cfg: DictConfig) -> DictConfig:
    """The network that is trained: `cfg.model`, or under SODet its second step."""
    return cfg.model.get("second", cfg.model)


def family(cfg: DictConfig) -> str:
    return model_family(host(cfg))


def model_family(model: Mapping[Any, Any]) -> str:
    """One of "rcnn", "yolox", "fast" for condinst_fast, and "fcos", which CondInst is too."""
    if "roi_heads" in model:
        return "rcnn"
    if "decoder" not in model:
        return "yolox"
    return "fast" if "detail_channels" in model["backbone"] else "fcos"


def is_unfitted(node: DictConfig, key: str) -> bool:
    """Whether `key` still refers to `train.unfitted`, that is, the user has not set it."""
    return "unfitted." in str(OmegaConf.to_container(node)[key])  # type: ignore[index,call-overload]


def add_priors(cfg: DictConfig, names: Iterable[str]) -> None:
    """Plug in the priors of configs/common/priors.py. One that is there already is kept."""
    names = set(names)
    for name in names:
        require_choice("A prior", name, PRIORS)
        if name in ("glrdn", "sodet") and cfg.dataloader.train.mapper.masks is None:
            raise UserError(
                f"{name} works on masks, and this model predicts none. "
                "Use a CondInst or a Mask R-CNN."
            )
        if name == "sgfem" and family(cfg) == "rcnn":
            raise UserError(
                "sgfem mends the scores of a one-stage detector's grid, and an R-CNN scores "
                "regions pooled wherever they lie. Use an FCOS, a CondInst or a YOLOX."
            )
    shifts = [name for name in _SHIFTS if name in names]
    if len(shifts) > 1:
        raise UserError(f"{' and '.join(shifts)} are alternatives. Choose one.")
    priors = {name: shipped_prior(name, family(cfg)) for name in names}
    mapper = cfg.dataloader.train.mapper
    for name in shifts:
        if mapper.shift is None or _target(mapper.shift) != _target(priors[name]):
            mapper.shift = priors[name]
    for name in ("sgfem", "glrdn"):
        if name in names and host(cfg).get(name) is None:
            host(cfg)[name] = priors[name]
    if "sodet" in names and "second" not in cfg.model:
        priors["sodet"].second = cfg.model
        cfg.model = priors["sodet"]


def shipped_prior(name: str, family: str) -> DictConfig:
    shipped = LazyConfig.load(str(shipped_folder() / "common" / "priors.py"))
    return shipped.get(f"{name}_{family}", shipped[name])


def _target(node: DictConfig) -> str:
    return to_plain({"_target_": node._target_})["_target_"]


def set_data(cfg: DictConfig, data: str, val: str | None = None, images: str | None = None) -> None:
    """Train on `data`. Validate on `val`, else on `data`'s own split, else on a part held out."""

    def portable(name: str | None) -> str | None:
        is_catalog_name = name in DatasetCatalog and not Path(str(name)).exists()
        return name if name is None or is_catalog_name else literal(Path(name).absolute())

    if val is not None:
        cfg.train.hold_out = 0
    elif has_split(data, "val"):
        val = data
    for dataset, names in (
        (cfg.dataloader.train.dataset, data),
        (cfg.dataloader.test.dataset, val),
    ):
        dataset.names, dataset.images = portable(names), portable(images)
    set_hold_out(cfg, None)
    cfg.dataloader.classes = {"names": None, "ids": None}


def set_hold_out(cfg: DictConfig, hold_out: Mapping[str, Any] | None) -> None:
    """Validate on the part of the training data that `hold_out`'s "share" and "seed" choose."""
    train, test = cfg.dataloader.train.dataset, cfg.dataloader.test.dataset
    for node in (train, test, cfg.dataloader.evaluator):
        node.pop("hold_out", None)
        if hold_out and "names" in node:
            node.hold_out = {key: hold_out[key] for key in ("share", "seed")}
    if hold_out:
        test.names, test.images = literal(train.names), train.images and literal(train.images)


def get_detection_cap(cfg: DictConfig) -> int:
    model = host(cfg)
    if family(cfg) != "rcnn":
        return model.selector.get("max_detections", USUAL_CAP)
    return _box_predictors(model)[-1].get("test_topk_per_image", USUAL_CAP)


def set_detection_cap(cfg: DictConfig, cap: int) -> None:
    """How many detections an image may have, in the model and in the metric."""
    model, least = host(cfg), candidates_for(cap)
    if "names" in cfg.dataloader.evaluator:
        cfg.dataloader.evaluator.max_detections = cap
    if family(cfg) != "rcnn":
        model.selector.max_detections = cap
        if cap > USUAL_CAP:
            model.selector.per_level = max(model.selector.get("per_level", 0), least)
        return
    for predictor in _box_predictors(model):
        predictor.test_topk_per_image = cap
    for key in ("pre_nms_topk", "post_nms_topk") if cap > USUAL_CAP else ():
        model.proposal_generator[key] = [max(x, least) for x in model.proposal_generator[key]]


def _box_predictors(model: DictConfig) -> list[DictConfig]:
    return list(model.roi_heads.get("box_predictors") or [model.roi_heads.box_predictor])


def set_classes(cfg: DictConfig, names: Sequence[str], ids: Sequence[int] | None = None) -> None:
    ids = ids or range(1, len(names) + 1)
    cfg.dataloader.classes = {"names": [literal(name) for name in names], "ids": list(ids)}
    host(cfg)["roi_heads" if family(cfg) == "rcnn" else "head"].num_classes = len(names)


def set_epochs(cfg: DictConfig, epochs: float | None) -> None:
    cfg.train.epochs, cfg.train.max_iter = epochs, "${.unfitted.max_iter}"


def set_size(cfg: DictConfig, size: int) -> None:
    """The short side at test time, or YOLOX's square. Training's sizes scale with it."""
    name = ResizeShortestEdge.__name__
    test, train = (
        [x for x in loader.mapper.augmentations if _target(x).endswith(name)]
        for loader in (cfg.dataloader.test, cfg.dataloader.train)
    )
    if not test or not isinstance(test[0].short_edge_length, int):
        raise UserError(f"--size needs a {name} of one size in the config's test mapper.")
    factor = size / test[0].short_edge_length
    square = test[0].max_size == test[0].short_edge_length
    for resize in (*test, *train):
        short = resize.short_edge_length
        resize.short_edge_length = (
            round(short * factor) if isinstance(short, int) else [round(x * factor) for x in short]
        )
        resize.max_size = size if square else round(size * LONGEST_ASPECT)


def set_backbone(cfg: DictConfig, name: str) -> None:
    """Any of timm's networks with a pyramid, with its ImageNet weights and their normalisation."""
    if family(cfg) not in ("fcos", "fast"):
        raise UserError("Only an FCOS or a CondInst takes one of timm's backbones.")
    pyramid = host(cfg).backbone
    features = list(pyramid.get("in_features") or pyramid.bottom_up.out_features)
    pyramid.bottom_up = LazyCall(TimmBackbone)(name=name, out_features=features, freeze_at=2)
    set_conventions(cfg, Conventions("RGB", *timm_normalization(name), stride_in_1x1=None))
    _require_any_size(instantiate(pyramid.bottom_up), name)
    cfg.train.init_checkpoint = f"timm://{FEATURES}{name}"


@torch.no_grad()
def _require_any_size(backbone: TimmBackbone, name: str) -> None:
    try:
        maps = backbone.eval()(torch.zeros(1, 3, 96, 160))
    except (AssertionError, RuntimeError) as error:
        raise UserError(f"timm's {name} does not take images of any size: {error}") from error
    for feature, shape in backbone.output_shape().items():
        if maps[feature].shape[1:] != (shape.channels, 96 // shape.stride, 160 // shape.stride):
            raise UserError(f"The maps of timm's {name} do not cover the image. Choose another.")


def get_timm_name(cfg: DictConfig) -> str | None:
    return OmegaConf.select(host(cfg), "backbone.bottom_up.name")


def get_conventions(cfg: DictConfig) -> Conventions:
    return Conventions.of(to_plain(host(cfg)), cfg.dataloader.test.mapper.image_format)


def set_conventions(cfg: DictConfig, conventions: Conventions) -> None:
    model = host(cfg)
    model.pixel_mean, model.pixel_std = conventions.pixel_mean, conventions.pixel_std
    cfg.dataloader.train.mapper.image_format = conventions.image_format
    if cfg.dataloader.test.mapper.image_format != conventions.image_format:
        cfg.dataloader.test.mapper.image_format = conventions.image_format
    if conventions.stride_in_1x1 is not None and "stride_in_1x1" in model.backbone.bottom_up:
        model.backbone.bottom_up.stride_in_1x1 = conventions.stride_in_1x1

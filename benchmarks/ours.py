"""priorseg's models with 80 classes and random weights, biased to give 100 detections."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import instantiate
from detectron2.structures import BitMasks
from PIL import Image
from work import Batch, tamed

import priorseg
from priorseg.checkpoint import ModelCard, write_model
from priorseg.config import add_priors, apply_overrides, get_config, host
from priorseg.config.editing import family, set_classes
from priorseg.config.fitting import model_card
from priorseg.engine.trainer import Trainer
from priorseg.inference import TorchPredictor
from priorseg.modeling.compiling import compile_for_inference, compile_for_training
from priorseg.ops.masks import mask_targets
from priorseg.runtime import Runtime


def build(
    name: str, priors: Sequence[str] = (), predicts: bool = True, changes: Sequence[str] = ()
) -> tuple[Any, Any, ModelCard]:
    torch.manual_seed(0)
    cfg = get_config(name)
    set_classes(cfg, [f"class {number}" for number in range(1, 81)])
    if family(cfg) != "yolox":  # The peers' own default, so that the backbones do the same work.
        cfg.model.backbone.bottom_up.stride_in_1x1 = True
    add_priors(cfg, priors)
    apply_overrides(cfg, [*changes, *["model.glrdn.start_fraction=0"] * ("glrdn" in priors)])
    card = model_card(cfg)
    if "sodet" in priors:
        cfg.model.first = instantiate(host(cfg))
    model = instantiate(cfg.model)
    for network in [model.first, model.second] if "sodet" in priors else [model]:
        if family(cfg) != "yolox":
            tamed(network, host(cfg).pixel_std[0])
        for key, bias in network.named_parameters() if predicts else ():
            if key.endswith("cls_score.bias"):
                bias.data[0] = 3.0
            elif key.endswith(("classifier.bias", "objectness.bias")):
                bias.data.fill_(-2.0)
    return cfg, model, card


def step(
    name: str,
    batch: Batch,
    device: str,
    precision: str = "auto",
    priors: Sequence[str] = (),
    changes: Sequence[str] = (),
    compiled: bool = False,
) -> Callable[[], Any]:
    predicts, runtime = "instances" not in batch[0], Runtime(device, precision)
    cfg, model, card = build(name, priors, predicts, changes)
    if predicts:
        predictor = TorchPredictor(model, card, runtime)
        if compiled:
            compile_for_inference(model)
        return partial(predictor.run, batch[0])
    for inputs in batch:  # What the loader hands over.
        instances = inputs["instances"]
        instances.gt_masks = BitMasks.from_polygon_masks(instances.gt_masks, *instances.image_size)
        if cfg.dataloader.train.mapper.masks == "targets":
            instances.gt_mask_targets, instances.gt_centers = mask_targets(
                instances.gt_masks.tensor
            )
        if cfg.dataloader.train.mapper.masks != "full":
            instances.remove("gt_masks")
        if "sodet" in priors:
            inputs["prior_map"] = torch.rand(instances.image_size)
    if compiled:
        compile_for_training(model, card.sizes()[0])
    cfg.optimizer.params.model, cfg.optimizer.lr = model.to(device), 1e-6
    return Trainer(
        model=model,
        data_loader=itertools.repeat(batch),
        optimizer=instantiate(cfg.optimizer),
        runtime=runtime,
        clip_norm=cfg.train.clip_norm,
    ).run_step


def write_random_model(name: str, file: Path) -> Path:
    _, model, card = build(name)
    write_model(file, model.state_dict(), card)
    return file


def picture(height: int, width: int, seed: int = 0) -> np.ndarray:
    """Smooth colours with grain, which compress about as a photo does."""
    random = np.random.default_rng(seed)
    clouds = Image.fromarray(random.integers(256, size=(12, 16, 3), dtype=np.uint8))
    smooth = np.asarray(clouds.resize((width, height), Image.Resampling.BICUBIC))
    return smooth // 8 * 7 + random.integers(24, size=(height, width, 1), dtype=np.uint8)


def loaded(file: Path, batch: Batch, device: str) -> Callable[[], Any]:
    """`priorseg.load`'s call on an array, the resize included."""
    return partial(priorseg.load(file, device), picture(batch[0]["height"], batch[0]["width"]))

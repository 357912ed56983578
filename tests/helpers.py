import json
import os
import re
import subprocess
import sys
from pathlib import Path

import torch
from detectron2.config import LazyCall as L
from detectron2.config import instantiate
from detectron2.structures import BitMasks, Boxes, Instances

from priorseg.cli import main
from priorseg.config import add_priors, apply_overrides, get_config, host, set_data, set_size
from priorseg.modeling import ResNet

ROOT = Path(__file__).parents[1]


def words(*parts):
    """Strings are split at spaces; paths stay whole."""
    return [word for x in parts for word in (x.split() if isinstance(x, str) else [str(x)])]


def run_cli(*parts, status=0):
    try:
        main(words(*parts))
    except SystemExit as stop:
        if stop.code != status:
            raise AssertionError(f"exit status {stop.code}, not {status}") from stop


def tiny_config(priors=(), overrides=(), masks=True):
    cfg = get_config("condinst_tiny")
    cfg.train.device, cfg.dataloader.train.num_workers = "cpu", 0
    cfg.model.head.num_classes = 3
    if not masks:
        plain = get_config("fcos_r18").model
        cfg.model = {key: cfg.model[key] for key in plain} | {"_target_": plain._target_}
        cfg.dataloader.train.mapper.masks = None
    add_priors(cfg, priors)
    apply_overrides(cfg, overrides)
    return cfg


def small_config(name, priors=(), overrides=()):
    """A shipped R-CNN or YOLOX, narrowed so that it trains from scratch in seconds."""
    cfg = get_config(name)
    cfg.train.update(device="cpu", init_checkpoint="")
    cfg.dataloader.train.update(num_workers=0, total_batch_size=4)
    cfg.optimizer.lr, cfg.optimizer.params.backbone_factor = 3e-3, 1.0
    set_size(cfg, 96)
    model = cfg.model
    if name == "yolox_s":
        model.backbone.bottom_up.width, model.head.channels, model.head.num_classes = 8, 32, 3
    elif name == "condinst_fast":
        features = list(model.backbone.bottom_up.out_features)
        model.backbone.bottom_up = L(ResNet)(
            depth=10, width=16, norm="BN", freeze_at=0, out_features=features
        )
        model.backbone.update(channels=32, pooled=32)
        model.head.num_classes, model.mask_head.cells, model.max_masks = 3, 16, 48
        cfg.dataloader.train.mapper.augmentations[0].side, cfg.optimizer.lr = 96, 1e-2
    else:
        model.backbone.bottom_up.update(depth=10, width=16, norm="BN", freeze_at=0)
        model.backbone.out_channels = 16
        model.proposal_generator.update(pre_nms_topk=[100, 100], post_nms_topk=[30, 30])
        heads = model.roi_heads
        heads.update(num_classes=3, batch_size_per_image=32)
        for head in heads.get("box_heads") or [heads.box_head]:
            head.fc_dims = [64, 64]
        for head in heads.get("mask_heads") or [heads.get("mask_head", {})]:
            head["conv_dims"] = [16, 16, 16]
        if "gcnet" in name:
            model.backbone.bottom_up.context_ratio = 1 / 4
    add_priors(cfg, priors)
    apply_overrides(cfg, overrides)
    return cfg


FAMILIES = {
    "fcos": ["sgfem"],
    "condinst": ["gada", "sgfem", "glrdn", "sodet"],
    "condinst_fast": ["gada", "sgfem", "glrdn", "sodet"],
    "yolox_s": ["sgfem"],
    "faster_rcnn_r50": [],
    "mask_rcnn_r50": ["glrdn", "sodet"],
    "gcnet_r50": ["glrdn"],
    "cascade_mask_rcnn_r50": ["glrdn"],
}


def family_config(name):
    if name in ("fcos", "condinst"):
        return tiny_config(FAMILIES[name], masks=name == "condinst")
    return small_config(name, FAMILIES[name])


def python(*parts, cwd, **environment):
    done = subprocess.run(
        [sys.executable, *words(*parts)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def examples_in(page):
    """The Python blocks of a page of the manual."""
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def short_config(scenes, out, priors=(), overrides=(), masks=True):
    cfg = tiny_config(priors, ["train.max_iter=4", "train.log_period=1", *overrides], masks)
    set_data(cfg, str(scenes))
    cfg.train.output_dir = str(out)
    return cfg


def logged(folder, key):
    lines = map(json.loads, (folder / "metrics.json").read_text().splitlines())
    return {x["iteration"]: x[key] for x in lines if key in x}


def build(cfg):
    if "second" in cfg.model:
        cfg.model.first = instantiate(host(cfg))
    return instantiate(cfg.model)


def tiny_model(priors=(), overrides=(), masks=True):
    return build(tiny_config(priors, overrides, masks))


def example(boxes=((10, 12, 50, 44), (40, 30, 90, 70)), size=(75, 100)):
    """A training input of noise, whose objects are rectangles."""
    masks = torch.zeros(len(boxes), *size, dtype=torch.bool)
    for mask, (left, top, right, bottom) in zip(masks, boxes, strict=True):
        mask[top:bottom, left:right] = True
    instances = Instances(
        size,
        gt_boxes=Boxes(torch.tensor(boxes).reshape(-1, 4)),
        gt_classes=torch.arange(len(boxes)) % 3,
        gt_masks=BitMasks(masks),
    )
    return {"image": torch.randint(256, (3, *size), dtype=torch.uint8), "instances": instances}

"""A few images with their labels, each above what training makes of it."""

import os
import random
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import instantiate
from detectron2.data import transforms as T
from detectron2.structures import Instances
from omegaconf import DictConfig
from PIL import Image, ImageOps

from priorseg.config.editing import set_classes
from priorseg.data import Dataset, Mapper
from priorseg.engine.seeds import seed_at
from priorseg.errors import UserError
from priorseg.files import replaced_atomically
from priorseg.inference.drawing import Painter, draw

_IMAGES, _COLUMNS, _TILE, _GAP = 12, 4, (480, 360), 8


def write_contact_sheet(dataset: Dataset, cfg: DictConfig, file: Path) -> bool:
    """Returns whether any image could be shown."""
    records = random.Random(0).sample(dataset.records, min(len(dataset.records), 10 * _IMAGES))
    records.sort(key=lambda x: not x["annotations"])
    masks = None if dataset.without_masks() else "full"
    fit = T.ResizeShortestEdge([_TILE[1]] * 2, _TILE[0])
    cfg = deepcopy(cfg)
    set_classes(cfg, dataset.classes)
    cfg.dataloader.train.mapper.update(masks=masks, image_format="RGB", records=[])
    as_given = Mapper(is_train=True, augmentations=[fit], masks=masks)
    augmented = instantiate(cfg.dataloader.train.mapper)
    augmented.records = records
    augmented.augmentations.augs.append(fit)

    seed_at(0)
    pairs: list[list[Image.Image]] = []
    for record in records:
        captions = {as_given: os.path.basename(record["file_name"]), augmented: "augmented"}
        with suppress(UserError):  # The report has it.
            pairs.append([_tile(x(record), dataset.classes, text) for x, text in captions.items()])
        if len(pairs) == _IMAGES:
            break
    if not pairs:
        return False
    width, height = (side + _GAP for side in _TILE)
    columns, rows = min(len(pairs), _COLUMNS), -(-len(pairs) // _COLUMNS)
    sheet = Image.new("RGB", (columns * width + _GAP, rows * (2 * height + 2 * _GAP)), "white")
    for number, pair in enumerate(pairs):
        row, column = divmod(number, _COLUMNS)
        for below, tile in enumerate(pair):
            top = row * (2 * height + 2 * _GAP) + below * height + _GAP
            sheet.paste(tile, (column * width + _GAP, top))
    with replaced_atomically(file) as scratch:
        sheet.save(scratch, "PNG" if file.suffix.lower() == ".png" else "JPEG", quality=90)
    return True


def _tile(inputs: dict[str, Any], classes: list[str], caption: str) -> Image.Image:
    truth = inputs["instances"]
    shown = Instances(truth.image_size, pred_boxes=truth.gt_boxes, pred_classes=truth.gt_classes)
    if truth.has("gt_masks"):
        shown.pred_masks = truth.gt_masks.tensor
    picture = draw(inputs["image"].permute(1, 2, 0).numpy(), shown, classes, enlarge=False)
    painter = Painter(np.asarray(ImageOps.pad(Image.fromarray(picture), _TILE, color="gainsboro")))
    painter.draw_text(caption, (0, _TILE[1]), font_size=14, color=(1, 1, 1))
    return Image.fromarray(painter.get_image())

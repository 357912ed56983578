"""From a data set's record to a model's input."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import BitMasks, Boxes, Instances
from PIL import Image

from priorseg.data.dataset import Record
from priorseg.data.images import read_rgb
from priorseg.data.sample import Sample
from priorseg.data.sources import class_names
from priorseg.errors import UserError, require_choice
from priorseg.ops.masks import mask_targets


class Mapper:
    """Takes the place of Detectron2's `DatasetMapper`, and lets augmentations see the boxes.

    Args:
        shift: an augmentation that runs after all the others, as GADA must.
        masks: "targets" gives CondInst's `gt_mask_targets` and `gt_centers`; "full" gives
            `gt_masks`; None gives no masks.
        classes: their "names". A pair that differs only in left and right swaps under a flip.
    """

    def __init__(
        self,
        *,
        is_train: bool,
        augmentations: Sequence[T.Augmentation],
        shift: T.Augmentation | None = None,
        image_format: str = "RGB",
        masks: str | None = None,
        classes: Mapping[str, Any] | None = None,
    ) -> None:
        require_choice("image_format", image_format, ["RGB", "BGR"])
        require_choice("The mapper's masks", masks, ["targets", "full", None])
        self.is_train, self.image_format, self.masks = is_train, image_format, masks
        self.mirrored = _mirrored_classes(class_names(classes) or [])
        self.augmentations = T.AugmentationList([*augmentations, *([shift] if shift else [])])

    def __call__(self, record: Record) -> dict[str, Any]:
        rgb = read_rgb(record["file_name"])
        height, width = rgb.shape[:2]
        if (record.get("height", height), record.get("width", width)) != (height, width):
            raise UserError(
                f"{record['file_name']} is {width}x{height}, but was annotated as "
                f"{record['width']}x{record['height']}. Use the image that was annotated."
            )
        return self.map_image(rgb, record)

    def map_image(self, rgb: np.ndarray, record: Record) -> dict[str, Any]:
        """`rgb` is (H, W, 3) uint8. A record's "prior_map_file" is SODet's map of the image."""
        height, width = rgb.shape[:2]
        annotations = record.get("annotations", []) if self.is_train else []
        prior_map = None
        if "prior_map_file" in record:
            with Image.open(record["prior_map_file"]) as stored:
                prior_map = np.asarray(stored.resize((width, height), Image.Resampling.BILINEAR))
        image = rgb[..., ::-1] if self.image_format == "BGR" else rgb
        sample = Sample(image, [x for x in annotations if not x.get("iscrowd")], prior_map)
        self.augmentations(sample)

        inputs = {key: value for key, value in record.items() if key != "annotations"}
        inputs |= {
            "height": height,
            "width": width,
            "image": _tensor(sample.image).permute(2, 0, 1),
        }
        if sample.prior_map is not None:
            inputs["prior_map"] = _tensor(sample.prior_map) / 255
        if self.is_train:
            inputs["instances"] = self._instances(sample)
        return inputs

    def _instances(self, sample: Sample) -> Instances:
        size = sample.image.shape[:2]
        swap = self.mirrored if sample.is_mirrored() else {}
        classes = torch.tensor([swap.get(x, x) for x in sample.classes], dtype=torch.int64)
        instances = Instances(size, gt_boxes=Boxes(_tensor(sample.boxes)), gt_classes=classes)
        if self.masks is None:
            return instances
        # One full-size mask at a time; the empty one gives the shapes when there are no objects.
        empty = torch.zeros(0, *size, dtype=torch.bool)
        masks = (torch.from_numpy(sample.mask(index))[None] for index in range(len(classes)))
        if self.masks == "full":
            instances.gt_masks = BitMasks(torch.cat([empty, *masks]))
        else:
            targets, centers = zip(mask_targets(empty), *map(mask_targets, masks), strict=True)
            instances.gt_mask_targets, instances.gt_centers = torch.cat(targets), torch.cat(centers)
        return instances


def _mirrored_classes(names: list[str]) -> dict[int, int]:
    place = {name.lower(): index for index, name in enumerate(names)}
    other_side = {"left": "right", "right": "left"}
    twins = {
        index: re.sub("left|right", lambda side: other_side[side[0]], name)
        for name, index in place.items()
    }
    return {index: place[twin] for index, twin in twins.items() if twin in place}


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(array, order="C"))

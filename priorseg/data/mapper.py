"""From a data set's record to a model's input."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import BitMasks, Boxes, Instances
from PIL import Image

from priorseg.data.dataset import Record
from priorseg.data.images import read_rgb, size_problem
from priorseg.data.mixing import Mixer
from priorseg.data.packed import PackedRecords
from priorseg.data.sample import Sample
from priorseg.data.sources import class_names
from priorseg.errors import UserError, require_choice
from priorseg.ops.masks import mask_targets


class Mapper:
    """Takes the place of Detectron2's `DatasetMapper`, and lets augmentations see the boxes.

    Args:
        mixing: Mosaic and MixUp, which run first and draw further images from `records`.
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
        mixing: Sequence[Mixer] | None = None,
        records: Sequence[Record] = (),
        shift: T.Augmentation | None = None,
        image_format: str = "RGB",
        masks: str | None = None,
        classes: Mapping[str, Any] | None = None,
    ) -> None:
        require_choice("image_format", image_format, ["RGB", "BGR"])
        require_choice("The mapper's masks", masks, ["targets", "full", None])
        self.is_train, self.image_format, self.masks = is_train, image_format, masks
        self.mixing, self.records = list(mixing or ()), PackedRecords(records)
        self.mirrored = mirrored_classes(class_names(classes) or [])
        self.augmentations = T.AugmentationList([*augmentations, *([shift] if shift else [])])

    def __call__(self, record: Record) -> dict[str, Any]:
        return self.map_image(read_annotated(record), record)

    def map_image(self, rgb: np.ndarray, record: Record) -> dict[str, Any]:
        """`rgb` is (H, W, 3) uint8. A record's "prior_map_file" is SODet's map of the image."""
        sample = self._sample(rgb, record)
        for mix in self.mixing:
            sample = mix(sample, self._draw)
        self.augmentations(sample)

        inputs = {key: value for key, value in record.items() if key != "annotations"}
        inputs["height"], inputs["width"] = rgb.shape[:2]
        inputs["image"] = _tensor(sample.image).permute(2, 0, 1)
        if sample.prior_map is not None:
            inputs["prior_map"] = _tensor(sample.prior_map) / 255
        if self.is_train:
            inputs["instances"] = self._instances(sample)
        return inputs

    def _sample(self, rgb: np.ndarray, record: Record) -> Sample:
        given = record.get("annotations", []) if self.is_train else []
        objects = [x for x in given if not x.get("iscrowd")]
        if self.masks is None:
            objects = [x | {"segmentation": None} for x in objects]
        prior_map = None
        if "prior_map_file" in record:
            with Image.open(record["prior_map_file"]) as stored:
                prior_map = np.asarray(
                    stored.resize((rgb.shape[1], rgb.shape[0]), Image.Resampling.BILINEAR)
                )
        image = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR) if self.image_format == "BGR" else rgb
        return Sample(image, objects, prior_map, self.mirrored)

    def _draw(self) -> Sample:
        record = self.records[np.random.randint(len(self.records))]
        return self._sample(read_annotated(record), record)

    def _instances(self, sample: Sample) -> Instances:
        size, classes = sample.image.shape[:2], torch.tensor(sample.classes, dtype=torch.int64)
        instances = Instances(size, gt_boxes=Boxes(_tensor(sample.boxes)), gt_classes=classes)
        if self.masks is None:
            return instances
        # One full-size mask at a time; the empty one gives the shapes when there are no objects.
        empty = torch.zeros(0, *size, dtype=torch.bool)
        masks = (torch.from_numpy(sample.mask(index))[None] for index in range(len(classes)))
        if self.masks == "full":
            instances.gt_masks = BitMasks(empty.new_empty(len(classes), *size))
            for slot, mask in zip(instances.gt_masks.tensor, masks, strict=True):
                slot[:] = mask[0]
        else:
            targets, centers = zip(mask_targets(empty), *map(mask_targets, masks), strict=True)
            instances.gt_mask_targets, instances.gt_centers = torch.cat(targets), torch.cat(centers)
        return instances


def read_annotated(record: Record) -> np.ndarray:
    rgb = read_rgb(record["file_name"])
    height, width = rgb.shape[:2]
    annotated = int(record.get("height") or height), int(record.get("width") or width)
    if problem := size_problem(record["file_name"], (height, width), annotated):
        raise UserError(problem)
    return rgb


def mirrored_classes(names: list[str]) -> dict[int, int]:
    """The class that each becomes under a flip: the one with left and right swapped."""
    place = {name.lower(): index for index, name in enumerate(names)}
    other_side = {"left": "right", "right": "left"}
    twins = {
        index: re.sub("left|right", lambda side: other_side[side[0]], name)
        for name, index in place.items()
    }
    return {index: place[twin] for index, twin in twins.items() if place.get(twin, index) != index}


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(array, order="C"))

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
from torch import Tensor

from priorseg.data.dataset import Record
from priorseg.data.images import read_annotated
from priorseg.data.memory import ImageMemory, Size
from priorseg.data.mixing import Mixer
from priorseg.data.packed import PackedRecords
from priorseg.data.sample import Sample
from priorseg.data.sources import class_names
from priorseg.errors import require_choice
from priorseg.ops.lazy_masks import Crop
from priorseg.ops.masks import MASK_STRIDE, mask_targets


class Mapper:
    """Takes the place of Detectron2's `DatasetMapper`, and lets augmentations see the boxes.

    Args:
        mixing: Mosaic and MixUp, which run first and draw further images from `records`.
        shift: an augmentation that runs after all the others, as GADA must.
        masks: "targets" gives CondInst's `gt_mask_targets` and `gt_centers`; "full" gives
            `gt_masks`; None gives no masks.
        classes: their "names". A pair that differs only in left and right swaps under a flip.
        memory: keeps the decoded images, shrunk.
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
        memory: ImageMemory | None = None,
    ) -> None:
        require_choice("image_format", image_format, ["RGB", "BGR"])
        require_choice("The mapper's masks", masks, ["targets", "full", None])
        self.is_train, self.image_format, self.masks = is_train, image_format, masks
        self.mixing, self.records = list(mixing or ()), PackedRecords(records)
        self.memory = memory
        self.mirrored = mirrored_classes(class_names(classes) or [])
        self.augmentations = T.AugmentationList([*augmentations, *([shift] if shift else [])])

    def __call__(self, record: Record) -> dict[str, Any]:
        return self._inputs(*self._read(record), record)

    def map_image(self, rgb: np.ndarray, record: Record) -> dict[str, Any]:
        """`rgb` is (H, W, 3) uint8. A record's "prior_map_file" is SODet's map of the image."""
        return self._inputs(rgb, rgb.shape[:2], record)

    def _read(self, record: Record) -> tuple[np.ndarray, Size]:
        """The pixels, and the size that they were annotated at."""
        if self.memory is not None:
            return self.memory.read(record)
        rgb = read_annotated(record)
        return rgb, rgb.shape[:2]

    def _inputs(self, rgb: np.ndarray, size: Size, record: Record) -> dict[str, Any]:
        sample = self._sample(rgb, size, record)
        for mix in self.mixing:
            sample = mix(sample, self._draw)
        self.augmentations(sample)

        inputs = {key: value for key, value in record.items() if key != "annotations"}
        inputs["height"], inputs["width"] = size
        inputs["image"] = _tensor(sample.image).permute(2, 0, 1)
        if sample.prior_map is not None:
            inputs["prior_map"] = _tensor(sample.prior_map) / 255
        if self.is_train:
            inputs["instances"] = self._instances(sample)
        return inputs

    def _sample(self, rgb: np.ndarray, size: Size, record: Record) -> Sample:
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
        shrunk = None if size == rgb.shape[:2] else T.ResizeTransform(*size, *rgb.shape[:2])
        return Sample(image, objects, prior_map, self.mirrored, self.is_train, shrunk)

    def _draw(self) -> Sample:
        record = self.records[np.random.randint(len(self.records))]
        return self._sample(*self._read(record), record)

    def _instances(self, sample: Sample) -> Instances:
        size, classes = sample.image.shape[:2], torch.tensor(sample.classes, dtype=torch.int64)
        instances = Instances(size, gt_boxes=Boxes(_tensor(sample.boxes)), gt_classes=classes)
        if self.masks == "full":
            instances.gt_masks = BitMasks(torch.from_numpy(np.zeros((len(classes), *size), bool)))
            for index, slot in enumerate(instances.gt_masks.tensor):
                top, left, pixels = sample.mask(index)
                slot[Crop(top, left, torch.from_numpy(pixels)).window] = torch.from_numpy(pixels)
        elif self.masks == "targets":
            instances.gt_mask_targets, instances.gt_centers = _condinst_targets(sample)
        return instances


def _condinst_targets(sample: Sample) -> tuple[Tensor, Tensor]:
    """`mask_targets` of every object, worked out in its own window."""
    count, first = len(sample.classes), MASK_STRIDE // 2
    cells = [len(range(first, side, MASK_STRIDE)) for side in sample.image.shape[:2]]
    targets, centers = torch.zeros(count, *cells, dtype=torch.bool), torch.zeros(count, 2)
    for index in range(count):
        top, left, pixels = sample.mask(index, MASK_STRIDE)
        [own], [center] = mask_targets(torch.from_numpy(pixels)[None])
        targets[index][Crop(top // MASK_STRIDE, left // MASK_STRIDE, own).window] = own
        centers[index] = center + torch.tensor([left, top]) if pixels.any() else 0
    return targets, centers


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

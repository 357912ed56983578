"""Folders of images, each with a PNG whose values number its objects."""

import re
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from detectron2.structures import BoxMode

from priorseg.data import shapes
from priorseg.data.dataset import Annotation, Dataset, Record, new_record
from priorseg.data.findings import Findings
from priorseg.data.images import IMAGE_SUFFIXES, files_below, read_ids
from priorseg.data.layouts import by_split, split_of
from priorseg.data.objects import too_many_objects
from priorseg.data.yolo import class_lines
from priorseg.errors import UserError
from priorseg.limits import MAX_OBJECTS

# Where there are several classes, a pixel holds 1000 x its class + its object's number.
PER_CLASS = 1000
_IMAGE_FOLDER = re.compile(r".*(images?|imgs?)$", re.IGNORECASE)
# The first that a folder has is taken.
_MASK_FOLDERS = ("instance", "object", "mask", "annotation", "label")
_MASK_ENDING = re.compile(r"[._-](masks?|instances?|instance_?ids|labels?|seg|gt)$", re.IGNORECASE)
_VOC_BORDER = 255


def id_mask_folders(folder: Path) -> dict[str, tuple[Path, Path]]:
    """Each split's images and masks: SPLIT/images, images/SPLIT or images, and the like."""
    pairs: dict[Path, Path] = {}
    for parent in (folder, *sorted(folder.glob("[!.]*/"))):
        below = sorted(x for x in parent.glob("[!.]*/") if x.is_dir())
        images = [x for x in below if _IMAGE_FOLDER.match(x.name)]
        masks = [x for word in _MASK_FOLDERS for x in below if word in x.name.lower()]
        if images and (masks := [x for x in masks if x != images[0]]):
            splits = [x.name for x in images[0].glob("*/") if split_of(x.name)]
            pairs |= {images[0] / x: masks[0] / x for x in splits or [""]}
    pairs = {x: y for x, y in pairs.items() if files_below(y, IMAGE_SUFFIXES)}
    return {split: (x, pairs[x]) for split, x in by_split(folder, pairs).items()}


def read_id_masks(folder: Path, images: Path, masks: Path) -> Dataset:
    """The classes are the lines of `folder`/classes.txt, or else one named "object"."""
    listing, findings = folder / "classes.txt", Findings()
    classes = class_lines(listing) if listing.is_file() else ["object"]
    if not classes or len(set(classes)) < len(classes):
        raise UserError(f"{listing} must name each class once, on a line of its own.")

    def read(pair: tuple[Path, Path]) -> Record | None:
        try:
            return _record(*pair, len(classes), findings)
        except UserError as error:
            findings.problems.append(str(error))
            return None

    with ThreadPoolExecutor() as pool:
        records = [x for x in pool.map(read, _pairs(images, masks, findings)) if x]
    findings.problems.sort()
    return Dataset(str(masks), classes, list(range(1, len(classes) + 1)), records, findings)


def objects_of(ids: np.ndarray) -> Iterator[tuple[int, Annotation]]:
    """Each value of (H, W) `ids`, with its pixels as an object that has no class yet."""
    for value, rle in shapes.encode_each(ids):
        geometry = {"segmentation": rle, "bbox": shapes.extent(rle), "bbox_mode": BoxMode.XYXY_ABS}
        yield value, {"id": value, "iscrowd": 0, **geometry}


def _pairs(images: Path, masks: Path, findings: Findings) -> Iterator[tuple[Path, Path]]:
    pictures, labels = defaultdict(list), defaultdict(list)
    for image in files_below(images, IMAGE_SUFFIXES):
        pictures[str(image.relative_to(images).with_suffix(""))].append(image)
    for mask in files_below(masks, IMAGE_SUFFIXES):
        name = str(mask.relative_to(masks).with_suffix(""))
        labels[name if name in pictures else _MASK_ENDING.sub("", name)].append(mask)
    for name in sorted({*pictures, *labels}):
        own = [*pictures[name], *labels[name]]
        if not labels[name]:
            findings.problems.append(f"{own[0]} has no mask in {masks}. Add one, black if empty.")
        elif not pictures[name]:
            findings.problems.append(f"{own[0]} has no image in {images}.")
        elif len(own) > 2:
            findings.problems.append(f"{', '.join(map(str, own))} share a name. Keep one pair.")
        else:
            yield own[0], own[1]


def _record(image: Path, mask: Path, classes: int, findings: Findings) -> Record:
    ids = read_ids(mask)
    values = np.unique(ids[ids != 0])
    if len(values) > MAX_OBJECTS:
        raise UserError(too_many_objects(mask, len(values)))
    if len(values) == 1 and cv2.connectedComponents((ids != 0).view(np.uint8))[0] > 2:
        what = "masks have one value in several places, which are read as one object"
        findings.warnings[what].append(str(mask))
    # Pascal VOC numbers objects from 1, and draws 255 around them.
    if (
        len(values) > 1
        and values[-1] == _VOC_BORDER
        and values[-2] <= 2 * len(values) < _VOC_BORDER
    ):
        ids = np.where(ids == _VOC_BORDER, 0, ids)
        findings.repairs["255, after ids from 1 up, is a border and no object"].append(str(mask))
    record = new_record(str(image), str(mask), (ids.shape[0], ids.shape[1]))
    for value, annotation in objects_of(ids):
        place = value // PER_CLASS - 1 if classes > 1 else 0
        if value and not 0 <= place < classes:
            raise UserError(
                f"{mask} holds {value}. With {classes} classes, a pixel must be 0, or {PER_CLASS} "
                "x its class's line in classes.txt + its object's number."
            )
        if value:
            record["annotations"].append(annotation | {"category_id": place})
    return record

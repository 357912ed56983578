"""From the boxes and masks that a file gives to objects that can be trusted."""

import math
import struct
from array import array
from collections.abc import Iterable
from functools import reduce
from itertools import compress
from typing import Any

import numpy as np
from detectron2.structures import BoxMode

from priorseg.data import shapes
from priorseg.data.dataset import Annotation, Record, locate
from priorseg.data.findings import Findings
from priorseg.limits import MAX_COORDINATE, MAX_OBJECTS

# What a value of the wrong kind raises on its way in.
MALFORMED = (KeyError, IndexError, TypeError, ValueError, OverflowError)
_NO_BOX = [math.nan] * 4
_ROUNDING = 2  # pixels
_BATCH = 1000
_NOT_A_NUMBER = "a coordinate is not a number"
_XYXY = BoxMode.XYXY_ABS


def explain(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)


def numbers(values: list[Any]) -> array:
    """As doubles, which take a quarter of a list's memory. A tool may have quoted them."""
    if not isinstance(values, list):
        raise ValueError(f"{values!r:.40} is not a list of coordinates")
    try:
        return array("d", struct.pack(f"{len(values)}d", *values))  # the quickest way there
    except struct.error:
        return array("d", [math.nan if x is None else float(x) for x in values])


class Objects:
    """A reader `add`s each object, and calls `finish`. Geometry is checked a batch at a time.

    Args:
        source: the file that they come from.
    """

    def __init__(self, source: str, findings: Findings) -> None:
        self.source, self.findings = source, findings
        self.records: list[Record] = []
        self.annotations: list[Annotation] = []
        self.sides: list[float] = []  # of each object: its box, and its image's width and height

    def add(
        self, record: Record, annotation: Annotation, box: list[float] | None, segmentation: Any
    ) -> None:
        """`box` is XYXY, and `segmentation` as in COCO. Raises one of `MALFORMED`."""
        if box and not math.isfinite(sum(box)):
            raise ValueError(_NOT_A_NUMBER)
        if segmentation and (shape := checked_shape(segmentation, record)):
            annotation["segmentation"] = shape
        elif box is None:
            raise ValueError("it has neither a box nor a mask")
        elif box[2] < box[0] or box[3] < box[1]:
            raise ValueError("its box has a negative width or height")
        annotation["bbox"] = box = box or _NO_BOX
        annotation["bbox_mode"] = _XYXY
        self.records.append(record)
        self.annotations.append(annotation)
        self.sides += box
        self.sides += (record["width"], record["height"])
        if len(self.records) == _BATCH:
            self.finish()

    def finish(self) -> None:
        """Gives each record the objects that were added for it."""
        table = np.array(self.sides, float).reshape(-1, 6)
        given, limits = table[:, :4], np.tile(table[:, 4:], 2)
        masks = [x.get("segmentation") for x in self.annotations]
        true = _extents(masks, given)
        usable = (np.abs(true) <= MAX_COORDINATE).all(1)
        for index in _where(~usable):
            fault = "a point is far outside any image" if np.isfinite(true[index]).all() else None
            self.findings.problems.append(f"{self._place(index)}: {fault or _NOT_A_NUMBER}")
        true[~usable] = 0

        slack = _ROUNDING + (true[:, 2:] - true[:, :2]).max(1, keepdims=True) / 20
        for index in _where(usable & ~(np.abs(given - true) <= slack).all(1)):
            self._replace_box(index, true[index].tolist())
        inside = true.clip(0, limits)
        shown = (inside[:, 2:] > inside[:, :2]).all(1)
        for index in _where(shown & (np.abs(true - inside) > _ROUNDING).any(1)):
            shown[index] = self._clip(index, inside[index].tolist())
        for index in _where(usable & ~shown):
            self._repaired(index, "objects with no area inside their image are left out")
        self._cut_holes([x for x in _where(shown) if len(masks[x] or ()) > 1])

        for record, annotation in compress(zip(self.records, self.annotations, strict=True), shown):
            record["annotations"].append(annotation)
        self.records, self.annotations, self.sides = [], [], []

    def _replace_box(self, index: int, box: list[float]) -> None:
        annotation = self.annotations[index]
        if annotation["bbox"] is not _NO_BOX:
            annotation.pop("area", None)  # Such tools take it from the wrong box.
            self._repaired(index, "boxes that disagree with their masks are replaced")
        annotation["bbox"] = box

    def _clip(self, index: int, box: list[float]) -> bool:
        """Returns whether any of the object is left."""
        annotation, record = self.annotations[index], self.records[index]
        if "segmentation" in annotation:
            rle = shapes.to_rle(annotation["segmentation"], record["height"], record["width"])
            annotation["segmentation"], box = rle, shapes.extent(rle)
        annotation["bbox"] = box
        annotation.pop("area", None)
        self._repaired(index, "objects that reach past their image are clipped")
        return box[2] > box[0]

    def _cut_holes(self, indices: list[int]) -> None:
        """COCO adds an object's polygons up, but some tools mean an inner one as a hole.

        The object's stated area tells which.
        """
        parts = [
            (index, polygon)
            for index in indices
            if "area" in (x := self.annotations[index]) and isinstance(x["segmentation"], list)
            for polygon in x["segmentation"]
        ]
        boxes = shapes.extents([[polygon] for _, polygon in parts])
        wholes = np.array([self.annotations[index]["bbox"] for index, _ in parts]).reshape(-1, 4)
        has_outer = {parts[x][0] for x in _where((np.abs(boxes - wholes) <= _ROUNDING).all(1))}
        for index in sorted(has_outer):
            annotation, record = self.annotations[index], self.records[index]
            size, polygons = (record["height"], record["width"]), annotation["segmentation"]
            layers = reduce(np.add, (shapes.decode(shapes.to_rle([x], *size)) for x in polygons))
            pierced, filled = np.count_nonzero(layers % 2), np.count_nonzero(layers)
            if pierced and abs(annotation["area"] - pierced) < (filled - pierced) / 4:
                annotation["segmentation"] = shapes.encode(layers % 2 == 1)
                self._repaired(index, "inner polygons are holes, as their objects' areas show")

    def _place(self, index: int) -> str:
        return locate(self.source, self.records[index], self.annotations[index])

    def _repaired(self, index: int, what: str) -> None:
        self.findings.repairs[what].append(self._place(index))


def crowded_images(records: Iterable[Record]) -> list[str]:
    return [
        too_many_objects(x["file_name"], len(x["annotations"]))
        for x in records
        if len(x["annotations"]) > MAX_OBJECTS
    ]


def too_many_objects(file: object, count: int) -> str:
    return f"{file} has {count:,} objects, over the limit of {MAX_OBJECTS:,}. Cut it into tiles."


def checked_shape(segmentation: Any, record: Record) -> shapes.Shape:
    if isinstance(segmentation, dict):
        return _encoding(segmentation, record["height"], record["width"])
    if not isinstance(segmentation, list):
        raise ValueError("its segmentation is neither polygons nor a run-length encoding")
    if not isinstance(segmentation[0], list):
        if isinstance(segmentation[0], dict) and len(segmentation) == 1:
            return checked_shape(segmentation[0], record)
        segmentation = [segmentation]
    polygons = []
    for polygon in segmentation:
        if polygon and isinstance(polygon[0], list):
            polygon = [value for x, y in polygon for value in (x, y)]
        if len(polygon) % 2:
            raise ValueError("a polygon has an odd count of coordinates")
        if len(polygon) >= 6:  # Fewer than three points enclose nothing.
            polygons.append(numbers(polygon))
    return polygons


def _encoding(rle: dict[str, Any], height: int, width: int) -> shapes.Rle:
    if [int(x) for x in rle["size"]] != [height, width]:
        raise ValueError(f"its mask is {rle['size']}, but its image is {[height, width]}")
    counts = rle["counts"].decode() if isinstance(rle["counts"], bytes) else rle["counts"]
    runs = shapes.run_lengths(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    pixels = height * width
    if runs.ndim != 1 or runs.sum() != pixels or runs.min() < 0 or runs.max() > pixels:
        raise ValueError("its mask's run lengths do not add up to its image")
    counts = counts if isinstance(counts, str) else runs.tolist()
    return shapes.to_rle({"size": [height, width], "counts": counts}, height, width)


def _extents(masks: list[Any], boxes: np.ndarray) -> np.ndarray:
    """(N, 4) `boxes`, with its mask's tight box in place of each that has one."""
    boxes, outlined = boxes.copy(), [index for index, x in enumerate(masks) if type(x) is list]
    boxes[outlined] = shapes.extents([masks[index] for index in outlined])
    for index in (index for index, x in enumerate(masks) if type(x) is dict):
        boxes[index] = shapes.extent(masks[index])
    return boxes


def _where(flags: np.ndarray) -> list[int]:
    return np.flatnonzero(flags).tolist()

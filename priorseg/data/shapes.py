"""An object's outline, as COCO stores it: a list of polygons, or a run-length encoding."""

from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

Rle = dict[str, Any]
Shape = list[Any] | Rle


def to_rle(shape: Shape, height: int, width: int) -> Rle:
    if isinstance(shape, list):
        return coco_mask.merge(coco_mask.frPyObjects([list(p) for p in shape], height, width))
    if isinstance(shape["counts"], list):
        return coco_mask.frPyObjects(shape, *shape["size"])
    return shape


def encode(mask: np.ndarray) -> Rle:
    """(H, W) booleans -> an encoding that JSON can hold."""
    rle = coco_mask.encode(np.asfortranarray(mask).view(np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def decode(rle: Rle) -> np.ndarray:
    """(H, W) uint8, 0 or 1."""
    return coco_mask.decode(rle)


def extent(shape: Shape) -> list[float]:
    """The shape's tight XYXY box."""
    if isinstance(shape, list):
        xs, ys = ([v for polygon in shape for v in polygon[axis::2]] for axis in (0, 1))
        return [min(xs), min(ys), max(xs), max(ys)]
    x, y, width, height = coco_mask.toBbox(shape).tolist()
    return [x, y, x + width, y + height]

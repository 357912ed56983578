"""An object's outline, as COCO stores it: a list of polygons, or a run-length encoding."""

from collections.abc import Iterator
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
    return _as_text(coco_mask.encode(np.asfortranarray(mask).view(np.uint8)))


def encode_each(ids: np.ndarray) -> Iterator[tuple[int, Rle]]:
    """(H, W) integers -> each value and the encoding of its pixels, from one pass over them."""
    pixels = ids.ravel(order="F")
    edges = np.concatenate([[0], np.flatnonzero(pixels[1:] != pixels[:-1]) + 1, [pixels.size]])
    values = pixels[edges[:-1]]
    for value in np.unique(values).tolist():
        runs = np.column_stack([edges[:-1], edges[1:]])[values == value].ravel()
        counts = np.trim_zeros(np.diff(runs, prepend=0, append=pixels.size), "b")
        yield value, _as_text(to_rle({"size": ids.shape, "counts": counts.tolist()}, *ids.shape))


def _as_text(rle: Rle) -> Rle:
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

"""An object's outline, as COCO stores it: a list of polygons, or a run-length encoding."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import cv2
import hotcoco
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


def encode_window(pixels: np.ndarray, top: int, left: int, height: int, width: int) -> Rle:
    """`encode` of a mask that is empty but for the booleans `pixels` at (top, left)."""
    if not pixels.size:
        return _from_edges(np.empty(0, int), height, width)
    columns = cv2.copyMakeBorder(cv2.transpose(pixels.view(np.uint8)), 0, 0, 1, 1, 0)
    changes = (columns[:, 1:] != columns[:, :-1]).ravel().nonzero()[0]
    rows = len(pixels) + 1
    edges = changes + changes // rows * (height - rows) + (left * height + top)
    if len(pixels) == height:  # A run that ends a column and one that starts the next are one.
        joins = np.flatnonzero(edges[1:] == edges[:-1])
        edges = np.delete(edges, np.concatenate([joins, joins + 1]))
    return _from_edges(edges, height, width)


def encode_each(ids: np.ndarray) -> Iterator[tuple[int, Rle]]:
    """(H, W) integers -> each value and the encoding of its pixels, from one pass over them."""
    pixels = ids.ravel(order="F")
    edges = np.concatenate([[0], np.flatnonzero(pixels[1:] != pixels[:-1]) + 1, [pixels.size]])
    order = np.argsort(pixels[edges[:-1]], kind="stable")
    values, firsts = np.unique(pixels[edges[order]], return_index=True)
    runs = np.split(np.column_stack([edges[order], edges[order + 1]]), firsts[1:])
    for value, own in zip(values.tolist(), runs, strict=True):
        yield value, _from_edges(own.ravel(), *ids.shape)


def _from_edges(edges: np.ndarray, height: int, width: int) -> Rle:
    """`edges` are the places, column by column, at which the mask turns on and off."""
    ends = np.concatenate([edges, [height * width]])
    ends[1:] -= edges
    counts = (ends if ends[-1] else ends[:-1]).tolist()
    return _as_text(
        hotcoco.mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    )


def run_lengths(text: str) -> np.ndarray:
    """Unpacks COCO's text of an encoding, which pycocotools would trust with its memory."""
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    # A character holds five bits, the lowest first, and a flag that more follow.
    lasts = np.flatnonzero(codes < 32)
    lengths = np.diff(lasts, prepend=-1)
    if not text or codes.min() < 0 or codes.max() > 63 or codes[-1] > 31 or lengths.max() > 6:
        raise ValueError("its mask is not a COCO run-length encoding")
    firsts = lasts + 1 - lengths
    places = np.arange(len(codes)) - np.repeat(firsts, lengths)
    counts = np.add.reduceat((codes & 31) << 5 * places, firsts)
    counts -= (codes[lasts] >> 4) << 5 * lengths  # the top bit is a sign
    # From the fourth on, each is a difference from the one two before it.
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    return counts


def _as_text(rle: Rle) -> Rle:
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def decode(rle: Rle) -> np.ndarray:
    """(H, W) uint8, 0 or 1."""
    return coco_mask.decode(rle)


def area(shape: Shape, height: int, width: int) -> int:
    return int(coco_mask.area(to_rle(shape, height, width)))


def extent(rle: Rle) -> list[float]:
    """The tight XYXY box."""
    x, y, width, height = coco_mask.toBbox(rle).tolist()
    return [x, y, x + width, y + height]


def extents(outlines: Sequence[Sequence[array]]) -> np.ndarray:
    """The tight XYXY box of each object's polygons, which are arrays of doubles: (N, 4)."""
    polygons = list(chain.from_iterable(outlines))
    points = np.frombuffer(b"".join(polygons)).reshape(-1, 2)
    firsts = np.cumsum([0, *map(len, polygons)])[np.cumsum([0, *map(len, outlines)])[:-1]] // 2
    sides = [side.reduceat(x, firsts) for side in (np.minimum, np.maximum) for x in points.T]
    return np.column_stack(sides)

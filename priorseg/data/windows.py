"""Training on square windows of the images, which costs far less than the whole of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.data import transforms as T

from priorseg.data.mixing import Affine
from priorseg.errors import UserError


def scale_to(sides: Any, short: float, most: float) -> Any:
    """What `ResizeShortestEdge` multiplies an image's two `sides` by. They may be arrays."""
    return np.minimum(short / np.minimum(*sides), most / np.maximum(*sides))


class RandomWindow(T.Augmentation):
    """Zooms the image about its test-time size, and cuts out a square.

    Args:
        side: of the square. Where the image is smaller, the rest is gray.
        short, most: the test-time short side, and the most that the long one may be.
        zoom: the least and the most; each doubling between them is as likely.
        stretch: the most that one axis is zoomed beyond the other.
        on_object: the share of windows that hold a chosen object, and are not just anywhere.
    """

    def __init__(
        self,
        *,
        side: int,
        short: int,
        most: int,
        zoom: Sequence[float] = (0.5, 1.5),
        stretch: float = 1.3,
        on_object: float = 0.7,
    ) -> None:
        if side < 32 or len(zoom) != 2 or not 0 < zoom[0] <= zoom[1] or stretch <= 0:
            raise UserError(
                f"A window has the side {side}, zoom {list(zoom)} and stretch {stretch}. It needs "
                "a side of 32 or more, a zoom like [0.5,1.3], and a stretch above 0."
            )
        self.side, self.short, self.most = side, short, most
        self.zoom, self.stretch, self.on_object = list(zoom), stretch, on_object

    def get_transform(self, image: np.ndarray, boxes: np.ndarray) -> T.Transform:
        """`boxes` is (N, 4) XYXY."""
        old = np.array(image.shape[1::-1])
        zoom = np.exp(np.random.uniform(*np.log(self.zoom))) * scale_to(old, self.short, self.most)
        stretch = self.stretch ** (np.random.uniform(-0.5, 0.5) * np.array([1, -1]))
        new = (old * zoom * stretch).round().clip(1).astype(int)
        # The window's corner goes between these two. Clipping to them shows the edges more often.
        overhang = self.side // 8
        low, high = np.minimum(new - self.side, 0), np.maximum(new - self.side, 0)
        if len(boxes) and np.random.random() < self.on_object:
            box = boxes[np.random.randint(len(boxes))].reshape(2, 2) * new / old
            corner = np.random.uniform(*np.sort([box[1] - self.side, box[0]], axis=0))
        else:
            corner = np.random.uniform(low - overhang, high + overhang)
        x, y = corner.clip(low, high).round()
        return T.TransformList(
            [
                T.ResizeTransform(*old[::-1].tolist(), *new[::-1].tolist()),
                Affine(np.array([[1.0, 0, -x], [0, 1, -y]]), self.side, self.side),
            ]
        )

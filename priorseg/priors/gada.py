"""GADA, grid-aware data augmentation (thesis 3.2.5), and its random-shift baseline.

A dense detector scores an object lowest when its centre lies on a boundary between cells.
GADA moves the image so that one object's centre does:

    shift = (-round(centre) + jitter) mod stride,  at the stride of the object's level.
"""

from collections.abc import Sequence

import numpy as np
from detectron2.data.transforms import Augmentation, NoOpTransform, Transform

from priorseg.errors import UserError

# Close to the ImageNet mean, so that the border looks like a batch's own padding.
BORDER_GRAY = 114


def onto_boundary(box: np.ndarray, stride: int, jitter: np.ndarray | int = 0) -> tuple[int, int]:
    """How far right and down an XYXY box must move."""
    x, y = (jitter - np.round((box[:2] + box[2:]) / 2).astype(int)) % stride
    return int(x), int(y)


class GADA(Augmentation):
    """Must come last: a later flip, crop or resize would undo the alignment.

    Args:
        prob: the share of images that are moved (table 3.4).
        jitter: the centre lands up to this many pixels from the boundary, on each axis.
        strides: of the detector's levels.
        size_limits: the largest point-to-side distance of each level but the last.
    """

    def __init__(
        self,
        prob: float = 0.5,
        jitter: int = 8,
        strides: Sequence[int] = (8, 16, 32, 64, 128),
        size_limits: Sequence[float] = (64, 128, 256, 512),
    ) -> None:
        if len(strides) != len(size_limits) + 1:
            raise UserError("GADA needs one size limit for each stride but the last.")
        self.prob, self.jitter = prob, jitter
        self.strides, self.size_limits = list(strides), list(size_limits)

    def get_transform(self, image: np.ndarray, boxes: np.ndarray | None) -> Transform:
        """`boxes` is (N, 4) XYXY: the image's objects, crowds left out."""
        if boxes is None:
            raise UserError(
                "GADA needs the boxes, which Detectron2's DatasetMapper does not give to an "
                "augmentation. Use priorseg.data.Mapper."
            )
        if len(boxes) == 0 or np.random.random() >= self.prob:
            return NoOpTransform()
        box = boxes[np.random.randint(len(boxes))]
        jitter = np.random.randint(-self.jitter, self.jitter + 1, size=2)
        return Shift(*onto_boundary(box, self.stride_of(box), jitter))

    def stride_of(self, box: np.ndarray) -> int:
        """The first level that takes the box from a point half a cell off its centre."""
        half_side = (box[2:] - box[:2]).max() / 2
        for stride, limit in zip(self.strides, self.size_limits, strict=False):
            if half_side + stride / 2 <= limit:
                return stride
        return self.strides[-1]


class RandomShift(Augmentation):
    """Moves a share `prob` of images by up to `limit` pixels either way (table 3.2)."""

    def __init__(self, prob: float = 0.5, limit: int = 8) -> None:
        self.prob, self.limit = prob, limit

    def get_transform(self, image: np.ndarray) -> Transform:
        if np.random.random() >= self.prob:
            return NoOpTransform()
        shift = np.random.randint(-self.limit, self.limit + 1, size=2)
        return Shift(*np.maximum(shift, 1 - np.array(image.shape[1::-1])).tolist())


class Shift(Transform):
    """Moves the picture right and down by padding it; a negative amount cuts instead."""

    def __init__(self, dx: int, dy: int) -> None:
        self.dx, self.dy = dx, dy

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        return self._moved(img, BORDER_GRAY)

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        return self._moved(segmentation, 0)

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return coords + np.array([self.dx, self.dy], dtype=coords.dtype)

    def inverse(self) -> "Shift":
        return Shift(-self.dx, -self.dy)

    def _moved(self, pixels: np.ndarray, fill: int) -> np.ndarray:
        kept = pixels[max(-self.dy, 0) :, max(-self.dx, 0) :]
        size = (len(pixels) + self.dy, pixels.shape[1] + self.dx, *pixels.shape[2:])
        moved = np.full(size, fill, pixels.dtype)
        moved[max(self.dy, 0) :, max(self.dx, 0) :] = kept
        return moved

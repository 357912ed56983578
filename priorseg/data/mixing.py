"""YOLOX's augmentations: Mosaic and MixUp, which draw on further images, and HSV jitter."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from detectron2.data import transforms as T

from priorseg.data.sample import Sample
from priorseg.priors.gada import BORDER_GRAY

Draw = Callable[[], Sample]
Mixer = Callable[[Sample, Draw], Sample]


class Mosaic:
    """Four images meet at a random point; a random affine view of them is `size` square.

    Args:
        size: also each image's long side, before `scale`.
        degrees, shear: the largest turn and shear, in degrees.
        translate: the largest move, as a share of `size`.
    """

    def __init__(
        self,
        *,
        size: int,
        scale: Sequence[float] = (0.1, 2.0),
        degrees: float = 10.0,
        shear: float = 2.0,
        translate: float = 0.1,
    ) -> None:
        self.size, self.scale = size, (scale[0], scale[1])
        self.degrees, self.shear, self.translate = degrees, shear, translate

    def __call__(self, sample: Sample, draw: Draw) -> Sample:
        mosaic = _blank(2 * self.size, 2 * self.size, sample)
        x, y = np.random.randint(self.size // 2, 3 * self.size // 2 + 1, size=2)
        for above, on_left in ((1, 1), (1, 0), (0, 1), (0, 0)):
            tile = sample if above and on_left else draw()
            height, width = _resize(tile, self.size / max(tile.image.shape[:2]))
            _paste(tile, mosaic, x - on_left * width, y - above * height)
        mosaic.transform(Affine(self._view(), self.size, self.size))
        return mosaic

    def _view(self) -> np.ndarray:
        """(2, 3). As in YOLOX, it turns and scales about the mosaic's top left corner."""
        angle, scale = (
            np.random.uniform(-self.degrees, self.degrees),
            np.random.uniform(*self.scale),
        )
        across, down = np.tan(np.radians(np.random.uniform(-self.shear, self.shear, 2)))
        matrix = np.array([[1, down], [across, 1]]) @ cv2.getRotationMatrix2D((0, 0), angle, scale)
        matrix[:, 2] = self.size * np.random.uniform(-self.translate, self.translate, 2)
        return matrix


class MixUp:
    """Blends in another image half and half, at a random `scale` of this one's long side."""

    def __init__(self, *, prob: float = 1.0, scale: Sequence[float] = (0.5, 1.5)) -> None:
        self.prob, self.scale = prob, (scale[0], scale[1])

    def __call__(self, sample: Sample, draw: Draw) -> Sample:
        if np.random.random() >= self.prob:
            return sample
        other, size = draw(), np.array(sample.image.shape[:2])
        factor = np.random.uniform(*self.scale) * size.max() / max(other.image.shape[:2])
        y, x = np.random.randint(np.maximum(_resize(other, factor) - size, 0) + 1)
        layer = _blank(size[0], size[1], sample)
        _paste(other, layer, -x, -y)
        sample.image = cv2.addWeighted(sample.image, 0.5, layer.image, 0.5, 0)
        sample.take_objects(layer)
        return sample


class HSVJitter(T.Augmentation):
    """Adds up to these amounts, on OpenCV's 8-bit scales, to each channel with probability 1/2."""

    def __init__(self, hue: int = 5, saturation: int = 30, value: int = 30) -> None:
        self.limits = np.array([hue, saturation, value])

    def get_transform(self, image: np.ndarray) -> T.Transform:
        amounts = np.random.uniform(-self.limits, self.limits) * np.random.randint(2, size=3)
        table = np.arange(256)[:, None] + amounts.astype(int)
        table = np.column_stack([table[:, 0] % 180, table[:, 1:].clip(0, 255)]).astype(np.uint8)

        def jitter(pixels: np.ndarray) -> np.ndarray:
            # BGR pixels only have their hue turned the other way, which is as likely.
            hsv = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table[None])
            return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)

        return T.ColorTransform(jitter)


class Affine(T.Transform):
    """Takes points through a (2, 3) matrix, into an image of `height` x `width`."""

    def __init__(self, matrix: np.ndarray, height: int, width: int) -> None:
        self.matrix, self.height, self.width = matrix, height, width

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return coords @ self.matrix[:, :2].T + self.matrix[:, 2]

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        return self._warp(img, cv2.INTER_LINEAR, BORDER_GRAY)

    def apply_segmentation(self, segmentation: np.ndarray) -> np.ndarray:
        return self._warp(segmentation, cv2.INTER_NEAREST, 0)

    def _warp(self, pixels: np.ndarray, interpolation: int, fill: int) -> np.ndarray:
        # OpenCV puts a pixel's centre at a whole number, and Detectron2 its corner.
        offset = self.apply_coords(np.full(2, 0.5)) - 0.5
        matrix, size = np.column_stack([self.matrix[:, :2], offset]), (self.width, self.height)
        return cv2.warpAffine(pixels, matrix, size, flags=interpolation, borderValue=(fill,) * 3)


def _blank(height: int, width: int, like: Sample) -> Sample:
    return Sample(
        np.full((height, width, 3), BORDER_GRAY, np.uint8), mirrored=like.mirrored, quick=like.quick
    )


def _resize(sample: Sample, factor: float) -> np.ndarray:
    """Returns the new height and width."""
    height, width = sample.image.shape[:2]
    sample.transform(T.ResizeTransform(height, width, int(height * factor), int(width * factor)))
    return np.array(sample.image.shape[:2])


def _paste(tile: Sample, onto: Sample, x: int, y: int) -> None:
    """Puts `tile`'s top left corner at (x, y), and cuts off what does not fit."""
    shown = tile.image[max(-y, 0) :, max(-x, 0) :]
    place = onto.image[max(y, 0) :, max(x, 0) :][: shown.shape[0], : shown.shape[1]]
    place[:] = shown[: place.shape[0], : place.shape[1]]
    onto.take_objects(tile, Affine(np.array([[1.0, 0, x], [0, 1, y]]), *onto.image.shape[:2]))

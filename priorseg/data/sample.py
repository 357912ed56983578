"""An image and everything that must move with it, on its way through the augmentations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from detectron2.data import transforms as T
from PIL import Image

from priorseg.data import shapes


@dataclass
class _Outline:
    shape: Any  # polygons, an RLE, or None
    pending: list[T.Transform]  # what the image has been through since


class Sample(T.AugInput):
    """After every transform, `boxes` is (N, 4) XYXY and holds what is still in view.

    A mask is kept as its outline and drawn once, when it is asked for.

    Args:
        mirrored: the class that each class becomes under a flip, where it changes.
        quick: a resize may differ from Pillow's by a level, which training cannot tell.
        shrunk: what took the annotated image to this one.
    """

    image: np.ndarray
    boxes: np.ndarray

    def __init__(
        self,
        image: np.ndarray,
        annotations: Sequence[dict[str, Any]] = (),
        prior_map: np.ndarray | None = None,
        mirrored: Mapping[int, int] | None = None,
        quick: bool = False,
        shrunk: T.Transform | None = None,
    ) -> None:
        boxes = np.array([x["bbox"] for x in annotations], float).reshape(-1, 4)
        super().__init__(image, boxes=boxes if shrunk is None else shrunk.apply_box(boxes))
        self.prior_map, self.mirrored = prior_map, mirrored or {}
        self.quick = quick
        self.classes = [x["category_id"] for x in annotations]
        self._outlines = [
            _Outline(x.get("segmentation"), [shrunk] if shrunk else []) for x in annotations
        ]
        self._clip_boxes()

    def transform(self, tfm: T.Transform) -> None:
        for step in T.TransformList([tfm]).transforms:
            resizes = isinstance(step, T.ResizeTransform)
            if resizes:
                # Detectron2 rounds a very thin image's short side to nothing.
                step.new_h, step.new_w = max(step.new_h, 1), max(step.new_w, 1)
            self.image = self._moved_image(step)
            self.boxes = step.apply_box(self.boxes)
            if self.prior_map is not None:
                # Resized smoothly, like a picture; spared changes of colour, like a label.
                move = step.apply_image if resizes else step.apply_segmentation
                self.prior_map = move(self.prior_map)
            if isinstance(step, T.HFlipTransform | T.VFlipTransform):
                self.classes = [self.mirrored.get(x, x) for x in self.classes]
            for outline in self._outlines:
                outline.pending.append(step)
            self._trim_cut_objects()
            self._clip_boxes()

    def take_objects(self, other: "Sample", move: T.Transform | None = None) -> None:
        """Adds `other`'s objects. `move` takes its image's points to this image's."""
        move = move or T.NoOpTransform()
        self.boxes = np.concatenate([self.boxes, move.apply_box(other.boxes)])
        self.classes += other.classes
        self._outlines += [_Outline(x.shape, [*x.pending, move]) for x in other._outlines]
        self.prior_map = None  # It shows only some of the objects now.
        self._trim_cut_objects()
        self._clip_boxes()

    def mask(self, index: int, multiple: int = 1) -> tuple[int, int, np.ndarray]:
        """The top and left, each a `multiple`, and the booleans of a window that holds it all."""
        shape, pending = self._outlines[index].shape, T.TransformList(self._outlines[index].pending)
        if not isinstance(shape, list):
            whole = pending.apply_segmentation(shapes.decode(shapes.to_rle(shape, *shape["size"])))
            x, y, width, height = cv2.boundingRect(np.ascontiguousarray(whole))
            top, left = y - y % multiple, x - x % multiple
            return top, left, whole[top : y + height, left : x + width] > 0
        points = [pending.apply_coords(np.array(p, float).reshape(-1, 2)) for p in shape]
        every, limit = np.concatenate(points), self.image.shape[1::-1]
        corner = (
            (every.min(0) - 1).clip(0, np.subtract(limit, 1)).astype(int) // multiple * multiple
        )
        width, height = ((every.max(0) + 2).clip(corner + 1, limit).astype(int) - corner).tolist()
        rle = shapes.to_rle([(x - corner).ravel().tolist() for x in points], height, width)
        return int(corner[1]), int(corner[0]), shapes.decode(rle).view(bool)

    def _moved_image(self, step: T.Transform) -> np.ndarray:
        if self.image.dtype != np.uint8 or self.image.shape[2:] != (3,):
            return step.apply_image(self.image)
        if type(step) is T.HFlipTransform:
            return cv2.flip(self.image, 1)  # NumPy's view is slow to copy.
        if (
            self.quick
            and type(step) is T.ResizeTransform
            and step.interp == Image.Resampling.BILINEAR
        ):
            pixels = torch.from_numpy(self.image.copy())[None].permute(0, 3, 1, 2)
            pixels = F.interpolate(
                pixels, (step.new_h, step.new_w), mode="bilinear", antialias=True
            )
            return pixels[0].permute(1, 2, 0).numpy()
        return step.apply_image(self.image)

    def _clipped(self) -> np.ndarray:
        return self.boxes.clip(0, self.image.shape[1::-1] * 2)

    def _trim_cut_objects(self) -> None:
        """Fix what a crop left of each mask, so that later padding cannot bring the rest back."""
        for index in np.flatnonzero((np.abs(self._clipped() - self.boxes) > 1e-3).any(1)).tolist():
            if self._outlines[index].shape is not None:
                top, left, pixels = self.mask(index)
                rle = shapes.encode_window(pixels, top, left, *self.image.shape[:2])
                self._outlines[index], self.boxes[index] = _Outline(rle, []), shapes.extent(rle)

    def _clip_boxes(self) -> None:
        boxes = self._clipped()
        visible = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1))
        self.boxes = boxes[visible]
        self.classes = [self.classes[index] for index in visible]
        self._outlines = [self._outlines[index] for index in visible]

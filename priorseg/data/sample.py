"""An image and everything that must move with it, on its way through the augmentations."""

from typing import Any

import numpy as np
from detectron2.data import transforms as T

from priorseg.data import shapes


class Sample(T.AugInput):
    """After every transform, `boxes` is (N, 4) XYXY and holds what is still in view.

    A mask is kept as its outline and drawn once, when it is asked for.
    """

    image: np.ndarray
    boxes: np.ndarray

    def __init__(
        self, image: np.ndarray, annotations: list[dict[str, Any]], prior_map: np.ndarray | None
    ) -> None:
        super().__init__(
            image, boxes=np.array([x["bbox"] for x in annotations], float).reshape(-1, 4)
        )
        self.prior_map = prior_map
        self.classes = [x["category_id"] for x in annotations]
        self._history: list[T.Transform] = []
        # Each object's outline, and how much of the history it has been through already.
        self._outlines: list[tuple[Any, int]] = [(x.get("segmentation"), 0) for x in annotations]
        self._clip_boxes()

    def transform(self, tfm: T.Transform) -> None:
        for step in T.TransformList([tfm]).transforms:
            resizes = isinstance(step, T.ResizeTransform)
            if resizes:
                # Detectron2 rounds a very thin image's short side to nothing.
                step.new_h, step.new_w = max(step.new_h, 1), max(step.new_w, 1)
            self.image = step.apply_image(self.image)
            self.boxes = step.apply_box(self.boxes)
            if self.prior_map is not None:
                # Resized smoothly, like a picture; spared changes of colour, like a label.
                move = step.apply_image if resizes else step.apply_segmentation
                self.prior_map = move(self.prior_map)
            self._history.append(step)
            self._trim_cut_objects()
            self._clip_boxes()

    def mask(self, index: int) -> np.ndarray:
        """(H, W) booleans."""
        outline, done = self._outlines[index]
        pending = T.TransformList(self._history[done:])
        if isinstance(outline, list):
            polygons = [
                pending.apply_coords(np.array(p, float).reshape(-1, 2)).ravel() for p in outline
            ]
            return shapes.decode(shapes.to_rle(polygons, *self.image.shape[:2])).view(bool)
        pixels = shapes.decode(shapes.to_rle(outline, *outline["size"]))
        return pending.apply_segmentation(pixels) > 0

    def is_mirrored(self) -> bool:
        return (
            sum(isinstance(x, T.HFlipTransform | T.VFlipTransform) for x in self._history) % 2 == 1
        )

    def _clipped(self) -> np.ndarray:
        return self.boxes.clip(0, self.image.shape[1::-1] * 2)

    def _trim_cut_objects(self) -> None:
        """Fix what a crop left of each mask, so that later padding cannot bring the rest back."""
        for index in np.flatnonzero((np.abs(self._clipped() - self.boxes) > 1e-3).any(1)).tolist():
            if self._outlines[index][0] is not None:
                rle = shapes.encode(self.mask(index))
                self._outlines[index], self.boxes[index] = (
                    (rle, len(self._history)),
                    shapes.extent(rle),
                )

    def _clip_boxes(self) -> None:
        boxes = self._clipped()
        visible = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1))
        self.boxes = boxes[visible]
        self.classes = [self.classes[index] for index in visible]
        self._outlines = [self._outlines[index] for index in visible]

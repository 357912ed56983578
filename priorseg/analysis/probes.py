"""Showing a detector one picture at several shifts, each a whole number of its own pixels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from priorseg.data.windows import scale_to
from priorseg.errors import UserError
from priorseg.inference import TorchPredictor
from priorseg.priors.gada import BORDER_GRAY

Offset = tuple[int, int]  # right and down
_PIXELS_A_BATCH = 2 * 10**6
_KEPT = ("scores", "pred_classes", "strides")


class Picture(NamedTuple):
    pixels: np.ndarray  # (h, w, 3), at the network's scale
    canvas: tuple[int, int]  # the height and width that it is moved in, the same at every shift
    scale: np.ndarray  # (4,) takes XYXY boxes from the file's pixels to these

    def moved(self, offset: Offset) -> np.ndarray:
        (x, y), (height, width) = offset, self.pixels.shape[:2]
        canvas = np.full((*self.canvas, 3), BORDER_GRAY, np.uint8)
        canvas[y : y + height, x : x + width] = self.pixels
        return canvas


class Probe:
    """
    Args:
        detector: from an (H, W, 3) uint8 RGB array to its detections.
        classes: the names that its integer labels index.
        size: the short side and the longest side that it resizes to, if it does. The canvas then
            has just that size, so that the resize does nothing.
    """

    def __init__(
        self, detector: Callable[..., Any], classes: Sequence[str], size: Sequence[int] | None
    ) -> None:
        self.detector, self.classes, self.size = detector, list(classes), size

    def place(self, rgb: np.ndarray, margin: int) -> Picture:
        """Leaves room for shifts of up to `margin`."""
        sides = new = np.array(rgb.shape[:2])
        canvas = sides + margin
        if self.size is not None:
            canvas = np.maximum(np.round(sides * scale_to(sides, *self.size)), 2 * margin)
            new = np.maximum(np.floor(sides * ((canvas - margin) / sides).min()), 1).astype(int)
            rgb = np.asarray(
                Image.fromarray(rgb).resize(new[::-1].tolist(), Image.Resampling.BILINEAR)
            )
        return Picture(rgb, (int(canvas[0]), int(canvas[1])), np.tile((new / sides)[::-1], 2))

    def detect(self, picture: Picture, offsets: Sequence[Offset]) -> Iterator[Instances]:
        """At each offset: boxes in the file's own pixels, scores, classes and any "strides"."""
        canvases = (picture.moved(x) for x in offsets)
        for offset, found in zip(offsets, self._run(canvases, picture), strict=True):
            boxes = (found.pred_boxes.tensor.cpu().double() - torch.tensor(offset * 2)).numpy()
            boxes = boxes.clip(0, picture.pixels.shape[1::-1] * 2) / picture.scale
            labels = {x: found.get(x).cpu() for x in _KEPT if found.has(x)}
            yield Instances(found.image_size, pred_boxes=Boxes(torch.from_numpy(boxes)), **labels)

    def _run(self, canvases: Iterator[np.ndarray], picture: Picture) -> Iterator[Instances]:
        return (self._understood(self.detector(x), picture.canvas) for x in canvases)

    def _understood(self, found: Any, size: tuple[int, int]) -> Instances:
        if isinstance(found, Instances):
            found = {
                "boxes": found.pred_boxes.tensor,
                "scores": found.scores,
                "labels": found.pred_classes,
            }
        if not (isinstance(found, Mapping) and {"boxes", "scores", "labels"} <= set(found)):
            raise UserError(
                'A detector must return Instances, or a dict of "boxes" (XYXY), "scores" and '
                f'"labels", and not {type(found).__name__}.'
            )
        labels = [x if isinstance(x, str) else self._name(int(x)) for x in found["labels"]]
        known = torch.tensor([x in self.classes for x in labels], dtype=torch.bool)
        boxes, scores = (torch.as_tensor(found[x]).detach().cpu() for x in ("boxes", "scores"))
        classes = torch.tensor([self.classes.index(x) for x in labels if x in self.classes]).long()
        fields = {"pred_boxes": Boxes(boxes.reshape(-1, 4)[known]), "scores": scores[known].float()}
        return Instances(size, pred_classes=classes, **fields)

    def _name(self, label: int) -> str:
        if not 0 <= label < len(self.classes):
            raise UserError(f"The detector gave the label {label}. Name its labels with `classes`.")
        return self.classes[label]


class NetworkProbe(Probe):
    """Shifts after the model's own resize, as the thesis does, and in batches."""

    def __init__(self, predictor: TorchPredictor) -> None:
        super().__init__(predictor, predictor.classes, None)
        self.predictor = predictor

    def place(self, rgb: np.ndarray, margin: int) -> Picture:
        image = self.predictor.mapper.map_image(rgb, {})["image"].permute(1, 2, 0).numpy()
        picture = super().place(self._in_order(image), margin)
        return picture._replace(scale=np.tile(np.divide(image.shape, rgb.shape)[1::-1], 2))

    @torch.no_grad()
    def _run(self, canvases: Iterator[np.ndarray], picture: Picture) -> Iterator[Instances]:
        count = max(_PIXELS_A_BATCH // (picture.canvas[0] * picture.canvas[1]), 1)
        while batch := list(islice(canvases, count)):
            images = (torch.from_numpy(self._in_order(x)).permute(2, 0, 1) for x in batch)
            wishes = {"lazy_masks": True, "with_strides": True}
            with self.predictor.runtime.autocast():
                outputs = self.predictor.model([{"image": x, **wishes} for x in images])
            yield from (x["instances"] for x in outputs)

    def _in_order(self, pixels: np.ndarray) -> np.ndarray:
        """From RGB to the network's order of colours, or back."""
        return pixels[..., ::-1].copy() if self.predictor.mapper.image_format == "BGR" else pixels

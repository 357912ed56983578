"""Detections drawn on their picture, as Detectron2's visualizer lays them out."""

import colorsys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
from detectron2.data import Metadata
from detectron2.structures import Instances
from detectron2.utils.video_visualizer import VideoVisualizer, _DetectedInstance
from detectron2.utils.visualizer import Visualizer

from priorseg.inference.fonts import lettering
from priorseg.ops.lazy_masks import Crop, crops_of

Color = Sequence[float]  # red, green and blue from 0 to 1
_SMALLEST_SIDE = 384
_GOLDEN_RATIO = 0.618034
_MASK_OPACITY, _PLATE_OPACITY = 0.45, 0.75


def class_color(index: int) -> Color:
    """Hues a golden angle apart, so that any few classes in a row differ well."""
    return colorsys.hsv_to_rgb((0.55 + index * _GOLDEN_RATIO) % 1, 0.9 - 0.25 * (index % 3 == 2), 1)


def draw(
    rgb: np.ndarray,
    instances: Instances,
    classes: Sequence[str],
    colors: Sequence[Color] | None = None,
    enlarge: bool = True,
) -> np.ndarray:
    """(H, W, 3) -> (H', W', 3). A small picture is enlarged so that its labels can be read.

    Args:
        colors: one for each instance; by default its class's.
    """
    indices = instances.pred_classes.tolist()
    colors = colors or [class_color(x) for x in indices]
    labels = [classes[x] for x in indices]
    if instances.has("scores"):
        labels = [f"{x} {y:.0%}" for x, y in zip(labels, instances.scores.tolist(), strict=True)]
    painter = Painter(rgb, max(1, _SMALLEST_SIDE // max(rgb.shape)) if enlarge else 1)
    if instances.has("pred_masks"):
        for crop, color in zip(crops_of(instances.pred_masks), colors, strict=True):
            painter.draw_crop(crop, color)
    boxes = instances.pred_boxes.tensor.cpu().numpy() * painter.zoom
    painter.overlay_instances(boxes=boxes, labels=labels, assigned_colors=list(colors))
    return painter.get_image()


def draw_map(rgb: np.ndarray, prior: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """SODet's (h, w) map from 0 to 1, as a heat map over the picture: (*size, 3)."""
    levels, rgb = (cv2.resize(x, size[::-1]) for x in ((255 * prior).astype(np.uint8), rgb))
    heat = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    return cv2.addWeighted(heat, 0.7, rgb, 0.3, 0)


class Painter(Visualizer):
    """Paints straight into the pixels, where Detectron2 renders a matplotlib figure."""

    def __init__(self, rgb: np.ndarray, zoom: int = 1) -> None:
        self.zoom, self.img = zoom, self._zoomed(rgb, zoom)
        height, width = self.img.shape[:2]
        self.output = SimpleNamespace(height=height, width=width, scale=1)
        self._default_font_size = max((height * width) ** 0.5 / 50, 14)
        self.line = max(round(self._default_font_size / 12), 1)
        self._lettered = np.zeros((height, width), bool)
        self._labels: list[tuple[Any, np.ndarray, Color]] = []

    def draw_crop(self, crop: Crop, color: Color) -> None:
        if not crop.pixels.numel():
            return
        mask = self._zoomed(crop.pixels.numpy().view(np.uint8), self.zoom)
        region = self.img[crop.top * self.zoom :, crop.left * self.zoom :]
        region = region[: mask.shape[0], : mask.shape[1]]
        tint = np.column_stack(
            [np.eye(3) * (1 - _MASK_OPACITY), _MASK_OPACITY * 255 * np.array(color)]
        )
        cv2.copyTo(cv2.transform(region, tint), mask, region)
        outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(region, outlines, -1, _bytes(color), self.line)

    def draw_box(self, box_coord: np.ndarray, edge_color: Color = (0, 1, 0), **_: Any) -> None:
        left, top, right, bottom = np.round(box_coord).astype(int).tolist()
        cv2.rectangle(self.img, (left, top), (right - 1, bottom - 1), _bytes(edge_color), self.line)

    def draw_text(
        self, text: str, position: Sequence[float], *, font_size: float, color: Color, **_: Any
    ) -> None:
        letters = lettering(text, round(font_size))[: self.output.height, : self.output.width]
        height, width = letters.shape
        wanted = [(position[1] + lines * height, position[0]) for lines in (0, 1, -1, 2)]
        places = np.clip(wanted, 0, np.subtract(self.img.shape[:2], letters.shape)).astype(int)
        windows = [np.s_[top : top + height, left : left + width] for top, left in places]
        # The nearest line that hides the least of other labels.
        window = min(windows, key=lambda x: np.count_nonzero(self._lettered[x]))
        self._lettered[window] = True
        self._labels.append((window, letters, color))

    def get_image(self) -> np.ndarray:
        """Labels are painted last, so that no box crosses one."""
        for window, letters, color in self._labels:
            ink = letters[..., None] / np.float32(255)
            plate = self.img[window] * np.float32(1 - _PLATE_OPACITY)
            self.img[window] = plate + ink * (np.array(_bytes(color), np.float32) - plate)
        self._labels = []
        return self.img

    @staticmethod
    def _zoomed(pixels: np.ndarray, zoom: int) -> np.ndarray:
        return cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST)


class ObjectColors(VideoVisualizer):
    """A colour for each object, which it keeps from frame to frame while its boxes overlap."""

    def __init__(self) -> None:
        super().__init__(Metadata(name="priorseg"))

    def __call__(self, instances: Instances) -> list[Color]:
        boxes = instances.pred_boxes.tensor.cpu().numpy().astype(float)
        boxes[:, 2:] -= boxes[:, :2]
        found = [
            _DetectedInstance(label, box, mask_rle=None, color=None, ttl=8)
            for label, box in zip(instances.pred_classes.tolist(), boxes, strict=True)
        ]
        return [x.tolist() for x in self._assign_colors(found)] if found else []


def _bytes(color: Color) -> tuple[int, ...]:
    return tuple(round(255 * x) for x in color)

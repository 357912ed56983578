"""Detections drawn on their picture, by Detectron2's visualizer."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from detectron2.structures import Instances
from detectron2.utils.visualizer import Visualizer

_SMALLEST_SIDE = 384


def draw(rgb: np.ndarray, instances: Instances, classes: Sequence[str]) -> np.ndarray:
    """(H, W, 3) -> (H', W', 3). A small picture is enlarged so that its labels can be read."""
    indices, scores = instances.pred_classes.tolist(), instances.scores.tolist()
    palette = matplotlib.color_sequences["tab10"]
    # Without this, a class named $x$ would be typeset as a formula.
    with matplotlib.rc_context({"text.parse_math": False}):
        visualizer = Visualizer(rgb, scale=max(1, _SMALLEST_SIDE // max(rgb.shape)))
        drawn = visualizer.overlay_instances(
            boxes=instances.pred_boxes,
            masks=instances.pred_masks.numpy() if instances.has("pred_masks") else None,
            labels=[
                f"{classes[index]} {score:.0%}"
                for index, score in zip(indices, scores, strict=True)
            ],
            assigned_colors=[palette[index % len(palette)] for index in indices],
        )
        return drawn.get_image()

"""The graph that every format holds."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.export import TracingAdapter
from torch import Tensor, nn
from torchvision.ops import boxes

from priorseg.checkpoint import ModelCard
from priorseg.export.resize import resize, resized_size, side
from priorseg.modeling import CondInst, MaskRCNN

INPUT = "image"
OUTPUTS = ("boxes", "scores", "classes", "masks")


@dataclass
class Graph:
    """From an (H, W, 3) uint8 RGB "image" to its N detections, best first.

    "boxes" are (N, 4) XYXY in the image's pixels, "scores" (N,), "classes" (N,) indices, and a
    segmenter's "masks" (N, H, W) booleans.
    """

    module: nn.Module
    sample: Tensor
    outputs: tuple[str, ...]

    @classmethod
    def of(cls, model: nn.Module, card: ModelCard, sample: np.ndarray, min_score: float) -> "Graph":
        short, most = card.sizes()
        has_masks = isinstance(getattr(model, "second", model), CondInst | MaskRCNN)

        def detect(model: nn.Module, image: Tensor) -> tuple[Tensor, ...]:
            height, width = side(image, 0), side(image, 1)
            pixels = resize(image, *resized_size(height, width, short, most)).permute(2, 0, 1)
            if card.preprocessing["image_format"] == "BGR":
                pixels = pixels[[2, 1, 0]]
            inputs: dict[str, Any] = {"image": pixels, "height": height, "width": width}
            found = model([inputs | {"min_score": min_score}])[0]["instances"]
            masks = [found.pred_masks] if has_masks else []
            return found.pred_boxes.tensor, found.scores, found.pred_classes, *masks

        image = torch.tensor(sample, device=next(model.parameters()).device)
        adapter = TracingAdapter(model, (image,), detect)
        return cls(adapter.eval(), image, OUTPUTS[: 3 + has_masks])


@contextmanager
def tracing() -> Iterator[None]:
    """The tracer's warnings are guesses; running the result at other sizes is the test."""
    with warnings.catch_warnings(), torch.no_grad(), patch.object(boxes, "batched_nms", _nms):
        warnings.simplefilter("ignore")
        yield


def _nms(corners: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Tensor:
    """torchvision's NMS by class, without the branch that would split a runtime's graph."""
    apart = classes.float() * (F.pad(corners.flatten(), (0, 1)).max() + 1)
    return boxes.nms(corners + apart[:, None], scores, threshold)

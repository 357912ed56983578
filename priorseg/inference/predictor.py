"""A model file, ready to be called on pictures."""

import os
from collections.abc import Sequence
from typing import Any, overload

import numpy as np
import torch
from detectron2.structures import Instances
from torch import nn

from priorseg.checkpoint import ModelCard, read_model
from priorseg.checkpoint.trusted import build
from priorseg.console import progress
from priorseg.data import Mapper, read_rgb
from priorseg.errors import UserError
from priorseg.evaluation import COCOMetric, Scores
from priorseg.files import StrPath
from priorseg.modeling.layers import fold_norms
from priorseg.runtime import Runtime

Picture = StrPath | np.ndarray


class Predictor:
    """Call it on an image file or an (H, W, 3) uint8 RGB array, or on a list of either.

    Each result is Detectron2's `Instances`, on the CPU and at the picture's own size, with
    `pred_boxes`, `scores`, `pred_classes` (indices into `classes`) and, from a segmenter,
    `pred_masks`.
    """

    def __init__(
        self, model: nn.Module, card: ModelCard, runtime: Runtime, trust: Sequence[type] = ()
    ) -> None:
        fold_norms(model)
        self.model, self.card, self.runtime = model.to(runtime.device), card, runtime
        self.classes, self.category_ids = card.classes, card.category_ids
        self.mapper = Mapper(
            is_train=False,
            augmentations=build(card.preprocessing["augmentations"], trust),
            image_format=card.preprocessing["image_format"],
        )

    @overload
    def __call__(self, pictures: Picture) -> Instances: ...
    @overload
    def __call__(self, pictures: list[Picture]) -> list[Instances]: ...
    def __call__(self, pictures: Picture | list[Picture]) -> Instances | list[Instances]:
        if isinstance(pictures, list | tuple):
            # One at a time: padding to a common size would change each picture's result.
            return [self(picture) for picture in pictures]
        rgb = (
            read_rgb(pictures) if isinstance(pictures, str | os.PathLike) else np.asarray(pictures)
        )
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise UserError(
                f"An image must be an (H, W, 3) uint8 RGB array, not {rgb.shape} {rgb.dtype}."
            )
        return self.run(self.mapper.map_image(rgb, {})).to("cpu")

    @torch.no_grad()
    def run(self, inputs: dict[str, Any]) -> Instances:
        """The model alone, on what `mapper` made of a picture."""
        with self.runtime.autocast():
            return self.model([inputs])[0]["instances"]

    def evaluate(self, data: StrPath, images: str | None = None, protocol: str = "coco") -> Scores:
        """COCO's AP on a json, a folder's validation split, or a registered data set.

        `protocol="cityscapes"` adds that benchmark's own mask AP.
        """
        metric = COCOMetric(str(data), "val", images, {"names": self.classes}, protocol)
        for record in progress(metric.dataset.records, description="Evaluating"):
            metric.process([record], [{"instances": self.run(self.mapper(record))}])
        return metric.evaluate()


def load(
    path: StrPath,
    device: str | torch.device | None = None,
    precision: str = "auto",
    trust: Sequence[type] = (),
) -> Predictor:
    """Open a run folder or a model file.

    Args:
        device: by default a GPU if there is one.
        precision: "float32", "bfloat16", "float16", or "auto" for the device's fastest.
        trust: classes of your own that the file may name.
    """
    runtime = Runtime(device, precision)
    return Predictor(*read_model(path, trust), runtime, trust)

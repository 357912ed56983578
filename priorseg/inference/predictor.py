"""A model, ready to be called on pictures."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from detectron2.structures import Instances
from torch import nn

from priorseg.checkpoint import ModelCard
from priorseg.checkpoint.trusted import build
from priorseg.console import progress
from priorseg.data import Dataset, Mapper, has_split, holdout, open_dataset, read_rgb
from priorseg.data.images import read_annotated
from priorseg.data.sources import reading_once
from priorseg.errors import UserError
from priorseg.evaluation import COCOMetric, Scores
from priorseg.files import StrPath
from priorseg.limits import MAX_PIXELS, USUAL_THRESHOLD, cap_for
from priorseg.modeling.caps import detection_cap, raised_cap
from priorseg.modeling.layers import fold_norms
from priorseg.ops.lazy_masks import LazyMasks
from priorseg.priors import SODet
from priorseg.runtime import Runtime

logger = logging.getLogger(__name__)
Picture = StrPath | np.ndarray


class Predictor(ABC):
    """Call it on an image file or an (H, W, 3) uint8 RGB array, or on a list of either.

    Each result is Detectron2's `Instances`, on the CPU and at the picture's own size, with
    `pred_boxes`, `scores`, `pred_classes` (indices into `classes`) and, from a segmenter,
    `pred_masks`. Those that reach `threshold` are the ones worth showing.
    """

    def __init__(self, card: ModelCard, cap: int) -> None:
        self.card, self.classes, self.category_ids = card, card.classes, card.category_ids
        self.threshold, self.cap = card.threshold or USUAL_THRESHOLD, cap

    @overload
    def __call__(self, pictures: Picture) -> Instances: ...
    @overload
    def __call__(self, pictures: list[Picture]) -> list[Instances]: ...
    def __call__(self, pictures: Picture | list[Picture]) -> Instances | list[Instances]:
        if isinstance(pictures, list | tuple):
            # One at a time: padding to a common size would change each picture's result.
            return [self(picture) for picture in pictures]
        is_file = isinstance(pictures, str | os.PathLike)
        rgb = read_rgb(pictures) if is_file else np.asarray(pictures)  # type: ignore[arg-type]
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise UserError(
                f"An image must be an (H, W, 3) uint8 RGB array, not {rgb.shape} {rgb.dtype}."
            )
        if rgb.size > 3 * MAX_PIXELS:
            raise UserError(f"The image is over the limit of {MAX_PIXELS // 10**6} megapixels.")
        instances = self.detect(rgb)
        if isinstance(instances.get_fields().get("pred_masks"), LazyMasks):
            instances.pred_masks = instances.pred_masks.tensor()
        return instances.to("cpu")

    @abstractmethod
    def detect(self, rgb: np.ndarray) -> Instances:
        """As a call, but the result may be on the device, and its masks `LazyMasks`."""

    def detect_with_map(self, rgb: np.ndarray) -> tuple[Instances, np.ndarray]:
        """Also SODet's (h, w) map, from 0 to 1, at the network's own size."""
        raise UserError("Only a SODet has a map to show, and not once it is exported.")

    def evaluate(self, data: StrPath, images: str | None = None, protocol: str = "coco") -> Scores:
        """COCO's AP on a file of annotations, a folder's validation split, or a registered set.

        `protocol="cityscapes"` adds that benchmark's own mask AP.
        """
        return self.measure(self.validation_data(data, images), protocol).evaluate()

    def measure(
        self, dataset: Dataset, protocol: str = "coco", watch: Callable[[Instances], object] = id
    ) -> COCOMetric:
        """The metric, fed with every image. `watch` is shown each image's detections."""
        cap = max(self.cap, cap_for(dataset.most_objects()))
        metric = COCOMetric(
            dataset, classes={"names": self.classes}, protocol=protocol, max_detections=cap
        )
        with self.allowing(cap):
            for record in progress(dataset.records, description="Evaluating"):
                watch(found := self.detect(read_annotated(record)))
                metric.process([record], [{"instances": found}])
        return metric

    @abstractmethod
    def allowing(self, cap: int) -> AbstractContextManager[object]:
        """Within it, an image may have this many detections."""

    @reading_once()
    def validation_data(self, data: StrPath, images: str | None = None) -> Dataset:
        """The images that were held out of this model's training, where `data` is what it was."""
        data = str(data)
        if self.card.held_out and not has_split(data, "val"):
            whole, held = open_dataset(data, "train", images), set(self.card.held_out["images"])
            pairs = zip(whole.records, holdout.fingerprints(whole), strict=True)
            records = [record for record, digest in pairs if digest in held]
            if records and not Path(data).is_file():
                logger.info("Scoring the %d images that were held out of training.", len(records))
                return replace(whole, records=records)
            if 0 < len(records) < len(whole.records):
                logger.warning(
                    "The model was trained on this data. To score only the %d images that were "
                    "held out, name its folder.",
                    len(records),
                )
        return open_dataset(data, "val", images)


class TorchPredictor(Predictor):
    def __init__(
        self, model: nn.Module, card: ModelCard, runtime: Runtime, trust: Sequence[type] = ()
    ) -> None:
        super().__init__(card, detection_cap(model))
        fold_norms(model, runtime.dtype)
        self.model, self.runtime = model.to(runtime.device), runtime
        self.mapper = Mapper(
            is_train=False,
            augmentations=build(card.preprocessing["augmentations"], trust),
            image_format=card.preprocessing["image_format"],
        )

    def detect(self, rgb: np.ndarray) -> Instances:
        return self.run(self.mapper.map_image(rgb, {"lazy_masks": True}))

    def detect_with_map(self, rgb: np.ndarray) -> tuple[Instances, np.ndarray]:
        if not isinstance(self.model, SODet):
            return super().detect_with_map(rgb)
        inputs = self.mapper.map_image(rgb, {"lazy_masks": True})
        with self.runtime.autocast():
            [prior] = self.model.prior_maps([inputs])
        return self.run(inputs | {"prior_map": prior}), prior.cpu().numpy()

    @torch.no_grad()
    def run(self, inputs: dict[str, Any]) -> Instances:
        """The model alone, on what `mapper` made of a picture."""
        with self.runtime.autocast():
            return self.model([inputs])[0]["instances"]

    def allowing(self, cap: int) -> AbstractContextManager[object]:
        return raised_cap(self.model, cap)

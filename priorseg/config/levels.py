"""Which of a model's levels an object belongs to, and how many of its points are foreground."""

import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from detectron2.config import instantiate
from detectron2.structures import Boxes, Instances

from priorseg.config.editing import model_family, shipped_prior
from priorseg.data import Dataset
from priorseg.modeling import FCOSCriterion
from priorseg.modeling.dense.structures import GroundTruth
from priorseg.ops.grids import pyramid_points
from priorseg.ops.losses import BACKGROUND
from priorseg.priors import GADA

_MOST_IMAGES = 200


def gada_of(model: Mapping[str, Any]) -> GADA:
    """What `--with gada` gives a config's `model`, or a card's architecture."""
    return instantiate(shipped_prior("gada", model_family(model.get("second", model))))


def levels_of(model: Mapping[str, Any]) -> GADA:
    """The result has `strides`, and `stride_of` to say which of them suits a box."""
    gada = gada_of(model)
    # Where any level may take an object, FCOS's limits are the nearest description.
    return gada if gada.size_limits else GADA(strides=(8, 16, 32), size_limits=(64, 128))


def foreground_share(dataset: Dataset, levels: GADA, scale: Callable[[int, int], float]) -> float:
    """Of the points that FCOS labels (thesis figure 1.3), on a sample of the images.

    Args:
        scale: from an image's height and width to what it is resized by.
    """
    rule, counts = FCOSCriterion(size_limits=levels.size_limits), np.zeros(2)
    for record in random.Random(0).sample(dataset.records, min(len(dataset.records), _MOST_IMAGES)):
        factor = scale(record["height"], record["width"])
        size = np.array([record["height"], record["width"]]) * factor
        maps = [torch.empty(0, *np.ceil(size / x).astype(int)) for x in levels.strides]
        boxes = torch.tensor([x["bbox"] for x in record["annotations"] if not x["iscrowd"]])
        objects = Instances(
            (0, 0), gt_boxes=Boxes(boxes * factor), gt_classes=torch.zeros(len(boxes)).long()
        )
        truth = GroundTruth.of([objects], torch.device("cpu"))
        labels = rule.assign(pyramid_points(maps, levels.strides), truth).labels
        counts += int((labels != BACKGROUND).sum()), labels.numel()
    return float(counts[0] / max(counts[1], 1))

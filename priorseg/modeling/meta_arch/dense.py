"""The frame of a detector that predicts at every point of a pyramid.

Letters: B images, H x W their padded size.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple

import torch
from detectron2.modeling import Backbone
from detectron2.structures import Instances
from torch import Tensor, nn

from priorseg.errors import require_choice
from priorseg.modeling.batching import Batch, batch_images, finished, in_picture
from priorseg.modeling.dense.selector import DetectionSelector
from priorseg.modeling.dense.structures import DenseOutputs, Detections, GroundTruth
from priorseg.modeling.fcos.criterion import FCOSCriterion
from priorseg.ops.grids import Points, flatten_levels, pyramid_points
from priorseg.ops.losses import in_float32
from priorseg.ops.timing import Onset
from priorseg.priors import SGFEM

_OBJECT_BUCKET = 64


class Compiled(NamedTuple):
    """A detector's two tensor-only methods. They take the detector, so a copy can share them."""

    dense: Callable[..., DenseOutputs]
    losses: Callable[..., dict[str, Tensor]]
    bucket: int  # a training batch's sides are padded to a multiple of it


class DenseDetector(nn.Module):
    """A subclass gives the network, `dense`, and its `losses`.

    Args:
        backbone: a pyramid; every map that it outputs is a level.
        sgfem: may fuse any of the subclass's `PREDICTIONS`.
        padding: what fills a batch around its normalised images.
    """

    PREDICTIONS: ClassVar[tuple[str, str, str]]  # the head's names for class, box and quality
    compiled: Compiled | None = None

    def __init__(
        self,
        *,
        backbone: Backbone,
        selector: DetectionSelector,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        sgfem: SGFEM | None = None,
        padding: float = 0,
    ) -> None:
        super().__init__()
        self.backbone, self.selector, self.sgfem, self.padding = backbone, selector, sgfem, padding
        for name in sgfem.fusion if sgfem is not None else ():
            require_choice("An output of SGFEM", name, self.PREDICTIONS)
        strides = {name: shape.stride for name, shape in backbone.output_shape().items()}
        self.levels = sorted(strides, key=strides.__getitem__)
        self.strides = [strides[name] for name in self.levels]
        mean, std = torch.tensor([list(pixel_mean), list(pixel_std)]).float()[..., None, None]
        self.pixel_mean = nn.Buffer(mean, persistent=False)
        self.pixel_std = nn.Buffer(std, persistent=False)

    def forward(self, batched_inputs: Batch) -> dict[str, Tensor] | Batch:
        """Losses in training; else {"instances": ...} an image, at its "height" and "width"."""
        images = self.preprocess(batched_inputs)
        if self.training:
            truth = self.ground_truth([x["instances"] for x in batched_inputs], images)
            if self.compiled is None or not torch.is_grad_enabled():
                return self.training_losses(images, truth)
            for onset in self._onsets():
                onset.reached()
            return self.compiled.losses(self, images, truth)
        detections = self.detect(images, [x.get("min_score", 0) for x in batched_inputs])
        pairs = zip(detections, batched_inputs, strict=True)
        with self._float32():
            return [finished(self._instances(found, x), x) for found, x in pairs]

    def preprocess(self, batched_inputs: Batch) -> Tensor:
        """(B, channels, H, W), normalised and padded."""
        multiple = self.compiled.bucket if self.compiled and self.training else 1
        multiple = math.lcm(multiple, self.backbone.size_divisibility)
        return batch_images(batched_inputs, self.pixel_mean, self.pixel_std, multiple, self.padding)

    def detect(self, images: Tensor, min_scores: Sequence[float] = ()) -> list[Detections]:
        """The one inference path: tensors in, tensors out, on `preprocess`'s output."""
        dense = self.compiled.dense(self, images) if self.compiled else self.dense(images)
        return self._select(dense, min_scores or [0] * len(images))

    def dense(self, images: Tensor) -> DenseOutputs:
        """The network, on `preprocess`'s output."""
        raise NotImplementedError

    def ground_truth(self, instances: list[Instances], images: Tensor) -> GroundTruth:
        return GroundTruth.of(instances, images.device, _OBJECT_BUCKET if self.compiled else 1)

    def training_losses(self, images: Tensor, truth: GroundTruth) -> dict[str, Tensor]:
        """Tensors in, tensors out. Off a CPU, no shape and no branch depends on their values."""
        return self.losses(self.dense(images), truth)

    def losses(self, dense: DenseOutputs, truth: GroundTruth) -> dict[str, Tensor]:
        raise NotImplementedError

    def _onsets(self) -> list[Onset]:
        return [x for part in self.modules() for x in vars(part).values() if isinstance(x, Onset)]

    def _outputs(
        self,
        features: list[Tensor],
        maps: dict[str, list[Tensor]],
        decode: Callable[[Tensor, Points], Tensor],
    ) -> DenseOutputs:
        """The head's `maps` as one list of points, with what SGFEM reads in `features` added."""
        sub_grid = None if self.sgfem is None else self.sgfem(features)
        for name, residuals in sub_grid.residuals.items() if sub_grid is not None else ():
            maps[name][1:] = [x + r for x, r in zip(maps[name][1:], residuals, strict=True)]
        points = pyramid_points(features, self.strides)
        logits, boxes, quality = (flatten_levels(maps[x]).float() for x in self.PREDICTIONS)
        return DenseOutputs(
            points=points,
            class_logits=logits,
            distances=decode(boxes, points),
            quality_logits=quality[..., 0],
            features=features,
            box_tower=maps["box_tower"],
            sub_grid=sub_grid,
            raw_boxes=boxes,
        )

    def _sgfem_losses(
        self, dense: DenseOutputs, truth: GroundTruth, rule: FCOSCriterion
    ) -> dict[str, Tensor]:
        if self.sgfem is None or dense.sub_grid is None:
            return {}
        loss = self.sgfem.aux_loss(
            dense.sub_grid, self.strides, lambda points: rule.assign(points, truth).labels
        )
        return {"loss_sgfem_aux": loss}

    def _select(self, dense: DenseOutputs, min_scores: Sequence[float]) -> list[Detections]:
        with self._float32():
            return [self.selector(dense, *wish) for wish in enumerate(min_scores)]

    def _instances(self, found: Detections, inputs: dict[str, Any]) -> Instances:
        fields = {"scores": found.scores, "pred_classes": found.classes}
        extras = {"pred_masks": found.masks, "windows": found.windows}
        extras["strides"] = found.strides if inputs.get("with_strides") else None
        fields |= {name: x for name, x in extras.items() if x is not None}
        return in_picture(inputs, found.boxes, **fields)

    def _float32(self) -> AbstractContextManager[object]:
        return in_float32(self.pixel_mean)

"""FCOS, with a place for SGFEM.

Letters: B images, H x W their padded size.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from detectron2.modeling import Backbone
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from priorseg.errors import require_choice
from priorseg.modeling.fcos.criterion import FCOSCriterion
from priorseg.modeling.fcos.head import DistanceDecoder, FCOSHead
from priorseg.modeling.fcos.selector import DetectionSelector
from priorseg.modeling.fcos.structures import Assignment, DenseOutputs, Detections, GroundTruth
from priorseg.modeling.layers import accelerate
from priorseg.ops.grids import flatten_levels, pyramid_points
from priorseg.priors import SGFEM

Batch = list[dict[str, Any]]


class FCOS(nn.Module):
    """
    Args:
        backbone: a pyramid; every map that it outputs is a level.
        sgfem: may fuse "classifier", "box" and "centerness".
        second_head: with SGFEM, the levels that it serves get a head of their own.
    """

    def __init__(
        self,
        *,
        backbone: Backbone,
        head: FCOSHead,
        decoder: DistanceDecoder,
        criterion: FCOSCriterion,
        selector: DetectionSelector,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        sgfem: SGFEM | None = None,
        second_head: bool = True,
    ) -> None:
        super().__init__()
        self.backbone, self.head, self.decoder = backbone, head, decoder
        self.criterion, self.selector, self.sgfem = criterion, selector, sgfem
        self.coarse_head = deepcopy(head) if sgfem is not None and second_head else None
        for name in sgfem.fusion if sgfem is not None else ():
            require_choice("An output of SGFEM", name, ["classifier", "box", "centerness"])
        strides = {name: shape.stride for name, shape in backbone.output_shape().items()}
        self.levels = sorted(strides, key=strides.__getitem__)
        self.strides = [strides[name] for name in self.levels]
        self.pixel_mean = nn.Buffer(
            torch.tensor(list(pixel_mean)).float().view(-1, 1, 1), persistent=False
        )
        self.pixel_std = nn.Buffer(
            torch.tensor(list(pixel_std)).float().view(-1, 1, 1), persistent=False
        )
        accelerate(self)

    def forward(self, batched_inputs: Batch) -> dict[str, Tensor] | Batch:
        """Losses in training; else {"instances": ...} an image, at its "height" and "width"."""
        images = self.preprocess(batched_inputs)
        if self.training:
            instances = [self._targets(x["instances"]) for x in batched_inputs]
            return self.losses(self.dense(images), instances)
        pairs = zip(self.detect(images), batched_inputs, strict=True)
        with self._float32():
            return [{"instances": self._instances(found, x)} for found, x in pairs]

    def preprocess(self, batched_inputs: Batch) -> Tensor:
        """Normalise, then pad at the right and bottom: (B, channels, H, W), channels-last."""
        images = [x["image"].to(self.pixel_mean.device, non_blocking=True) for x in batched_inputs]
        multiple = self.backbone.size_divisibility
        size = [-(-max(x.shape[axis] for x in images) // multiple) * multiple for axis in (1, 2)]
        batch = self.pixel_mean.new_zeros(len(images), *size, len(self.pixel_mean)).permute(
            0, 3, 1, 2
        )
        for slot, x in zip(batch, images, strict=True):
            slot[:, : x.shape[1], : x.shape[2]] = (x - self.pixel_mean) / self.pixel_std
        return batch

    def dense(self, images: Tensor) -> DenseOutputs:
        """The network, on `preprocess`'s output."""
        pyramid = self.backbone(images)
        features = [pyramid[name] for name in self.levels]
        if self.coarse_head is None:
            maps = self.head(features)
        else:
            finest, coarse = self.head(features[:1]), self.coarse_head(features[1:])
            maps = {name: finest[name] + coarse[name] for name in finest}
        sub_grid = None if self.sgfem is None else self.sgfem(features)
        for name, residuals in sub_grid.residuals.items() if sub_grid is not None else ():
            maps[name][1:] = [x + r for x, r in zip(maps[name][1:], residuals, strict=True)]

        points = pyramid_points(features, self.strides)
        return DenseOutputs(
            points=points,
            class_logits=flatten_levels(maps["classifier"]).float(),
            distances=self.decoder(flatten_levels(maps["box"]).float(), points),
            centerness_logits=flatten_levels(maps["centerness"]).float()[..., 0],
            features=features,
            box_tower=maps["box_tower"],
            sub_grid=sub_grid,
        )

    def detect(self, images: Tensor) -> list[Detections]:
        """The one inference path: tensors in, tensors out, on `preprocess`'s output."""
        return self._select(self.dense(images))

    def losses(self, dense: DenseOutputs, instances: list[Instances]) -> dict[str, Tensor]:
        truth = GroundTruth.of(instances, self.pixel_mean.device)
        assignment = self.criterion.assign(dense.points, truth)
        with self._float32():
            losses = self.criterion(dense, truth, assignment, self.decoder.units(dense.points))
        if self.sgfem is not None and dense.sub_grid is not None:
            losses["loss_sgfem_aux"] = self.sgfem.aux_loss(
                dense.sub_grid, self.strides, lambda at: self.criterion.assign(at, truth).labels
            )
        return losses | self._mask_losses(dense, instances, assignment)

    def _targets(self, instances: Instances) -> Instances:
        return instances

    def _mask_losses(
        self, dense: DenseOutputs, instances: list[Instances], assignment: Assignment
    ) -> dict[str, Tensor]:
        return {}

    def _select(self, dense: DenseOutputs) -> list[Detections]:
        with self._float32():
            return [self.selector(dense, image) for image in range(len(dense.class_logits))]

    def _instances(self, found: Detections, inputs: dict[str, Any]) -> Instances:
        height, width = inputs["image"].shape[1:]
        size = (inputs.get("height", height), inputs.get("width", width))
        boxes = Boxes(found.boxes.clone())
        boxes.scale(size[1] / width, size[0] / height)
        boxes.clip(size)
        instances = Instances(
            size, pred_boxes=boxes, scores=found.scores, pred_classes=found.classes
        )
        if found.masks is not None:
            instances.pred_masks = found.masks
        return instances[boxes.nonempty()]

    def _float32(self) -> torch.autocast:
        return torch.autocast(self.pixel_mean.device.type, enabled=False)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # Weights trained without SGFEM start both heads.
        head, coarse_head = f"{prefix}head.", f"{prefix}coarse_head."
        if self.coarse_head is not None and not any(key.startswith(coarse_head) for key in state):
            for key in [key for key in state if key.startswith(head)]:
                state[coarse_head + key.removeprefix(head)] = state[key]
        super()._load_from_state_dict(state, prefix, *args)

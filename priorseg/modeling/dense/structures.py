"""What a dense detector's parts hand to each other.

Letters: B images, K classes, P points over all levels, G objects an image, N detections.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from priorseg.ops.grids import Points
from priorseg.ops.losses import BACKGROUND
from priorseg.priors.sgfem import SubGrid


class DenseOutputs(NamedTuple):
    """The network's answer at every point. The predictions are float32 at any precision."""

    points: Points
    class_logits: Tensor  # (B, P, K)
    distances: Tensor  # (B, P, 4) (l, t, r, b) in pixels
    quality_logits: Tensor  # (B, P) FCOS's centerness, or YOLOX's objectness
    features: list[Tensor]  # a map a level
    box_tower: list[Tensor]
    sub_grid: SubGrid | None
    raw_boxes: Tensor  # (B, P, 4) what the distances were decoded from
    detail: Tensor | None = None  # (B, C, H / 4, W / 4), from a pyramid that has such a map


class GroundTruth(NamedTuple):
    """A batch's objects, padded with empty boxes, which no point is inside."""

    boxes: Tensor  # (B, G, 4) XYXY
    classes: Tensor  # (B, G)
    centers: Tensor  # (B, G, 2)
    masks: Tensor | None = None  # (B, G, h, w) booleans over the padded batch
    mask_sizes: Tensor | None = None  # (B, 2): each image's own h and w

    @classmethod
    def of(
        cls, instances: list[Instances], device: torch.device, multiple: int = 1
    ) -> "GroundTruth":
        """An object's centre is its `gt_centers` if it has one, else its box's.

        Args:
            multiple: of which G is one, at least once.
        """
        slots = math.ceil(max(1, *map(len, instances)) / multiple) * multiple

        def padded(values: list[Tensor], fill: int) -> Tensor:
            spare = values[0].new_zeros(slots, *values[0].shape[1:])
            batch = pad_sequence([*values, spare], batch_first=True, padding_value=fill)
            return batch[:-1].to(device, non_blocking=True)

        centers = [
            x.gt_centers if x.has("gt_centers") else x.gt_boxes.get_centers() for x in instances
        ]
        return cls(
            padded([x.gt_boxes.tensor for x in instances], 0),
            padded([x.gt_classes for x in instances], BACKGROUND),
            padded(centers, 0),
        )

    def with_masks(self, masks: list[Tensor], size: Sequence[int]) -> "GroundTruth":
        """Adds each image's (n, h, w) booleans, padded to `size`."""
        padded = self.classes.new_zeros(*self.classes.shape, *size, dtype=torch.bool)
        for slots, own in zip(padded, masks, strict=True):
            slots[tuple(map(slice, own.shape))] = own.to(padded.device, non_blocking=True)
        sizes = torch.tensor([x.shape[1:] for x in masks]).to(padded.device, non_blocking=True)
        return self._replace(masks=padded, mask_sizes=sizes)

    def distances(self, objects: Tensor, points: Points) -> Tensor:
        """From each point to the sides of its object, given as (B, P) indices: (B, P, 4)."""
        boxes = self.boxes.gather(1, objects[..., None].expand(-1, -1, 4))
        return torch.cat([points.xy - boxes[..., :2], boxes[..., 2:] - points.xy], dim=-1)

    def around(self, points: Points) -> Tensor:
        """Whether each box holds each point: (B, P, G)."""
        x, y = points.xy[:, None].unbind(-1)
        left, top, right, bottom = self.boxes[:, None].unbind(-1)
        return (x > left) & (x < right) & (y > top) & (y < bottom)

    def near(self, points: Points, radius: float) -> Tensor:
        """Whether each centre is within `radius` strides of each point on both axes: (B, P, G)."""
        x, y = points.xy[:, None].unbind(-1)
        center_x, center_y = self.centers[:, None].unbind(-1)
        reach = radius * points.strides[:, None]
        return ((x - center_x).abs() < reach) & ((y - center_y).abs() < reach)


class Assignment(NamedTuple):
    objects: Tensor  # (B, P) index into G; meaningless at background points
    labels: Tensor  # (B, P) a class or BACKGROUND
    quality: Tensor | None = None  # (B, P) the score that a point is taught, where that is not 1


class Detections(NamedTuple):
    """One image's detections, best first."""

    boxes: Tensor  # (N, 4) XYXY in input pixels, not clipped
    scores: Tensor  # (N,)
    classes: Tensor  # (N,)
    points: Tensor  # (N,) index into P
    strides: Tensor  # (N,) of those points' levels
    masks: Tensor | None = None  # (N, h, w) probabilities over the padded input, or over `windows`
    windows: Tensor | None = None  # (N, 4) XYXY

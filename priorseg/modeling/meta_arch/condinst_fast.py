"""A CondInst whose masks are drawn in windows around their boxes, and then mend those boxes.

Letters: B images, P points over all levels, N instances, M x M a window's cells.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.structures import Instances
from torch import Tensor

from priorseg.modeling.dense.structures import Assignment, DenseOutputs, Detections, GroundTruth
from priorseg.modeling.meta_arch.condinst import CondInst, whole_masks
from priorseg.modeling.meta_arch.fcos import FCOS
from priorseg.ops.lazy_masks import LazyMasks
from priorseg.ops.losses import BACKGROUND, dice_loss, per_rank
from priorseg.ops.masks import boxes_around
from priorseg.ops.resampling import box_resampler


class FastCondInst(CondInst):
    """Takes a `LightFPN`, a `DetailBranch` and a `WindowMaskHead`. Trains on `gt_masks`."""

    mask_head: Any

    def __init__(self, *, mask_weight: float = 2.0, **condinst: Any) -> None:
        super().__init__(**condinst)
        self.mask_weight = mask_weight

    def ground_truth(self, instances: list[Instances], images: Tensor) -> GroundTruth:
        truth = FCOS.ground_truth(self, instances, images)
        return truth.with_masks([whole_masks(x) for x in instances], images.shape[2:])

    def mask_features(self, dense: DenseOutputs) -> Tensor:
        return self.mask_branch(dense.features[0], dense.detail)

    def _logits(self, dense: DenseOutputs, images: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """The (N, M, M) masks at (N,) points of (N,) images, and their (N, 4) windows."""
        features = self.mask_features(dense)
        with self._float32():
            boxes = dense.points.take(points).boxes(dense.distances[images, points].detach())
            windows = self.mask_head.windows(boxes)
            kernels = self.mask_head.kernels(dense.box_tower, images, points)
            return self.mask_head(features, images, kernels, windows), windows

    def _masks(self, dense: DenseOutputs, images: Tensor, points: Tensor) -> Tensor:
        return self._logits(dense, images, points)[0].sigmoid()

    def _select(self, dense: DenseOutputs, min_scores: Sequence[float]) -> list[Detections]:
        detections = []
        for found in super()._select(dense, min_scores):
            assert found.masks is not None
            windows = self.mask_head.windows(found.boxes)
            boxes = boxes_around(found.masks, windows, found.boxes)
            detections.append(found._replace(boxes=boxes, windows=windows))
        return detections

    def _instances(self, found: Detections, inputs: dict[str, Any]) -> Instances:
        instances = FCOS._instances(self, found, inputs)
        left, top, right, bottom = instances.windows.unbind(1)
        instances.remove("windows")
        axes = zip(
            (top, left),
            (bottom, right),
            inputs["image"].shape[1:],
            instances.image_size,
            strict=True,
        )
        resamplers = [
            box_resampler(
                self.mask_head.cells, start * (output / given), end * (output / given), output
            )
            for start, end, given, output in axes
        ]
        instances.pred_masks = LazyMasks(instances.pred_masks, *resamplers)
        return instances

    def _mask_losses(
        self, dense: DenseOutputs, truth: GroundTruth, assignment: Assignment
    ) -> dict[str, Tensor]:
        assert truth.masks is not None
        images, points, weights = self._sample_positives(assignment.labels != BACKGROUND)
        if assignment.quality is not None:
            weights = weights * assignment.quality[images, points]
        logits, windows = self._logits(dense, images, points)
        masks = logits.sigmoid()
        targets = _in_windows(
            truth.masks, images, assignment.objects[images, points], windows, logits.shape[1]
        )
        entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean((1, 2))
        terms = {"loss_mask": self.mask_weight * (entropy + dice_loss(masks, targets))}
        if self.glrdn is not None:
            terms["loss_glrdn"] = self.glrdn(masks, targets)
        total = per_rank(weights.sum())
        return {name: (term * weights).sum() / total for name, term in terms.items()}


def _in_windows(
    masks: Tensor, images: Tensor, objects: Tensor, windows: Tensor, cells: int
) -> Tensor:
    """The (B, G, H, W) masks' pixels at the centres of N windows' cells: (N, M, M) floats."""
    shares = (torch.arange(cells, device=windows.device) + 0.5) / cells
    x, y = torch.lerp(windows[:, :2, None], windows[:, 2:, None], shares).floor().long().unbind(1)
    rows, columns = y.clamp(0, masks.shape[2] - 1), x.clamp(0, masks.shape[3] - 1)
    pixels = masks[images[:, None, None], objects[:, None, None], rows[..., None], columns[:, None]]
    return (pixels & (rows == y)[..., None] & (columns == x)[:, None]).float()

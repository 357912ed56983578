"""CondInst: FCOS, and a small network for each instance that draws its mask.

Letters: B images, P points over all levels, N instances, H x W an input image.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.structures import BitMasks, Instances, PolygonMasks
from torch import Tensor

from priorseg.errors import UserError
from priorseg.modeling import batching
from priorseg.modeling.condinst.mask_branch import MaskBranch
from priorseg.modeling.condinst.mask_head import DynamicMaskHead
from priorseg.modeling.dense.structures import Assignment, DenseOutputs, Detections
from priorseg.modeling.layers import accelerate
from priorseg.modeling.meta_arch.fcos import FCOS
from priorseg.ops.lazy_masks import LazyMasks
from priorseg.ops.losses import BACKGROUND, dice_loss, per_rank
from priorseg.ops.masks import MASK_STRIDE, mask_targets
from priorseg.ops.resampling import mask_resampler
from priorseg.priors import GLRDN


class CondInst(FCOS):
    """Takes FCOS's arguments too. Trains on `gt_mask_targets` and `gt_centers`, or `gt_masks`.

    Args:
        max_masks: how many of a batch's positive points have their mask trained.
    """

    def __init__(
        self,
        *,
        mask_branch: MaskBranch,
        mask_head: DynamicMaskHead,
        glrdn: GLRDN | None = None,
        max_masks: int = 500,
        **fcos: Any,
    ) -> None:
        super().__init__(**fcos)
        self.mask_branch, self.mask_head, self.glrdn = mask_branch, mask_head, glrdn
        self.max_masks = max_masks
        accelerate(self)

    def losses(self, dense: DenseOutputs, instances: list[Instances]) -> dict[str, Tensor]:
        return super().losses(dense, [self._targets(x) for x in instances])

    soft_masks = batching.soft_masks

    def _masks(self, dense: DenseOutputs, points: list[Tensor]) -> Iterator[Tensor]:
        """Each image's masks at its (N,) points: (N, h, w) probabilities, float32, stride 4."""
        features = self.mask_branch(dense.features)
        images = torch.cat([torch.full_like(at, image) for image, at in enumerate(points)])
        with self._float32():
            kernels = self.mask_head.kernels(dense.box_tower, images, torch.cat(points))
        first = 0
        for image, at in enumerate(points):
            own, first = kernels[first : first + at.shape[0]], first + at.shape[0]
            with self._float32():
                masks = self.mask_head(features[image], self.strides[0], own, dense.points.take(at))
            yield masks

    def _select(self, dense: DenseOutputs, min_scores: Sequence[float]) -> list[Detections]:
        detections = super()._select(dense, min_scores)
        # One spare point, since OpenVINO's int8 matrix products fail on none.
        points = [torch.cat([x.points, x.points.new_zeros(1)]) for x in detections]
        masks = (x[:-1] for x in self._masks(dense, points))
        return [found._replace(masks=own) for found, own in zip(detections, masks, strict=True)]

    def _instances(self, found: Detections, inputs: dict[str, Any]) -> Instances:
        instances = super()._instances(found, inputs)
        grids = instances.pred_masks
        axes = zip(grids.shape[1:], inputs["image"].shape[1:], instances.image_size, strict=True)
        resamplers = [mask_resampler(cells, MASK_STRIDE, *sizes) for cells, *sizes in axes]
        instances.pred_masks = LazyMasks(grids, *resamplers).to(grids.device)
        return instances

    def _targets(self, instances: Instances) -> Instances:
        if instances.has("gt_mask_targets"):
            return instances
        if len(instances) and not instances.has("gt_masks"):
            raise UserError("CondInst trains on masks, and the mapper gave it none.")
        size = instances.image_size
        masks = instances.gt_masks if len(instances) else BitMasks(torch.zeros(0, *size))
        if isinstance(masks, PolygonMasks):
            masks = BitMasks.from_polygon_masks(masks, *size)
        targets, centers = mask_targets(masks.tensor)
        return Instances(
            size, **instances.get_fields(), gt_mask_targets=targets, gt_centers=centers
        )

    def _mask_losses(
        self, dense: DenseOutputs, instances: list[Instances], assignment: Assignment
    ) -> dict[str, Tensor]:
        points = self._sample_positives(assignment.labels != BACKGROUND)
        dice, boundary = [], []
        for image, masks in enumerate(self._masks(dense, points)):
            objects = assignment.objects[image, points[image]]
            targets = instances[image].gt_mask_targets.to(masks.device, non_blocking=True)[objects]
            height, width = targets.shape[1:]
            padding = (0, masks.shape[2] - width, 0, masks.shape[1] - height)
            dice.append(dice_loss(masks, F.pad(targets, padding).float()))
            if self.glrdn is not None:
                boundary.append(self.glrdn(masks[:, :height, :width], targets))
        count = per_rank(self.pixel_mean.new_full((), sum(map(len, points))))
        terms = {"loss_mask": dice, "loss_glrdn": boundary}
        return {name: torch.cat(parts).sum() / count for name, parts in terms.items() if parts}

    def _sample_positives(self, positive: Tensor) -> list[Tensor]:
        """(B, P) flags -> each image's indices, `max_masks` in all at most."""
        draws = torch.where(positive, torch.rand_like(positive, dtype=torch.float32), -1.0)
        best, index = draws.flatten().topk(min(self.max_masks, draws.numel()))
        # The loss's one wait for the device: the masks' shapes depend on these counts.
        chosen = torch.where(best >= 0, index, -1).cpu()
        chosen = chosen[chosen >= 0].sort().values
        counts = torch.bincount(chosen // positive.shape[1], minlength=len(positive)).tolist()
        points = (chosen % positive.shape[1]).to(positive.device, non_blocking=True)
        return list(points.split(counts))

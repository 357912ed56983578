"""CondInst: FCOS, and a small network for each instance that draws its mask.

Letters: B images, P points over all levels, N instances, H x W an input image.
"""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.structures import BitMasks, Instances, PolygonMasks
from torch import Tensor

from priorseg.errors import UserError
from priorseg.modeling import batching
from priorseg.modeling.condinst.mask_branch import MaskBranch
from priorseg.modeling.condinst.mask_head import DynamicMaskHead
from priorseg.modeling.dense.structures import Assignment, DenseOutputs, Detections, GroundTruth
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

    soft_masks = batching.soft_masks

    def ground_truth(self, instances: list[Instances], images: Tensor) -> GroundTruth:
        instances = [self._targets(x) for x in instances]
        cells = [x // MASK_STRIDE for x in images.shape[2:]]
        truth = super().ground_truth(instances, images)
        return truth.with_masks([x.gt_mask_targets for x in instances], cells)

    def mask_features(self, dense: DenseOutputs) -> Tensor:
        return self.mask_branch(dense.features)

    def _masks(self, dense: DenseOutputs, images: Tensor, points: Tensor) -> Tensor:
        """The masks at (N,) points of (N,) images: (N, h, w) probabilities, float32, stride 4."""
        features = self.mask_features(dense)
        with self._float32():
            kernels = self.mask_head.kernels(dense.box_tower, images, points)
            return self.mask_head(
                features, self.strides[0], images, kernels, dense.points.take(points)
            )

    def _select(self, dense: DenseOutputs, min_scores: Sequence[float]) -> list[Detections]:
        detections = super()._select(dense, min_scores)
        # One spare point, since OpenVINO's int8 matrix products fail on none.
        points, spare = [x.points for x in detections], detections[0].points.new_zeros(1)
        images = [torch.full_like(own, image) for image, own in enumerate(points)]
        masks = self._masks(dense, torch.cat([*images, spare]), torch.cat([*points, spare]))[:-1]
        shares = batching.per_image(masks, points)
        return [found._replace(masks=own) for found, own in zip(detections, shares, strict=True)]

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
        targets, centers = mask_targets(whole_masks(instances))
        fields = instances.get_fields() | {"gt_mask_targets": targets, "gt_centers": centers}
        return Instances(instances.image_size, **fields)

    def _mask_losses(
        self, dense: DenseOutputs, truth: GroundTruth, assignment: Assignment
    ) -> dict[str, Tensor]:
        assert truth.masks is not None and truth.mask_sizes is not None
        images, points, counts = self._sample_positives(assignment.labels != BACKGROUND)
        masks = self._masks(dense, images, points)
        targets = truth.masks[images, assignment.objects[images, points]].float()
        terms = {"loss_mask": dice_loss(masks, targets)}
        if self.glrdn is not None:
            terms["loss_glrdn"] = self.glrdn(masks, targets, truth.mask_sizes[images])
        total = per_rank(counts.sum())
        return {name: (term * counts).sum() / total for name, term in terms.items()}

    def _sample_positives(self, positive: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, P) flags -> (N,) images, (N,) points, and (N,) weights that are 0 on fillers."""
        draws = torch.where(positive, torch.rand_like(positive, dtype=torch.float32), -1.0)
        best, index = draws.flatten().topk(min(self.max_masks, draws.numel()))
        counts = (best >= 0).float()
        # Leaving the fillers out takes a look at the values: free on a CPU, a wait on a GPU.
        if positive.is_cpu and not torch.compiler.is_compiling():
            index, counts = index[best >= 0], counts[best >= 0]
        return index // positive.shape[1], index % positive.shape[1], counts


def whole_masks(instances: Instances) -> Tensor:
    """(N, H, W) booleans."""
    if len(instances) and not instances.has("gt_masks"):
        raise UserError("CondInst trains on masks, and the mapper gave it none.")
    size = instances.image_size
    masks = instances.gt_masks if len(instances) else BitMasks(torch.zeros(0, *size))
    if isinstance(masks, PolygonMasks):
        masks = BitMasks.from_polygon_masks(masks, *size)
    return masks.tensor

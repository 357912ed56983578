"""FCOS, with a place for SGFEM."""

from copy import deepcopy
from typing import Any

from torch import Tensor

from priorseg.modeling.dense.structures import Assignment, DenseOutputs, GroundTruth
from priorseg.modeling.fcos.criterion import FCOSCriterion
from priorseg.modeling.fcos.head import DistanceDecoder, FCOSHead
from priorseg.modeling.layers import accelerate
from priorseg.modeling.meta_arch.dense import DenseDetector


class FCOS(DenseDetector):
    """Takes `DenseDetector`'s arguments too.

    Args:
        second_head: with SGFEM, the levels that it serves get a head of their own.
    """

    PREDICTIONS = ("classifier", "box", "centerness")

    def __init__(
        self,
        *,
        head: FCOSHead,
        decoder: DistanceDecoder,
        criterion: FCOSCriterion,
        second_head: bool = True,
        **dense: Any,
    ) -> None:
        super().__init__(**dense)
        self.head, self.decoder, self.criterion = head, decoder, criterion
        self.coarse_head = deepcopy(head) if self.sgfem is not None and second_head else None
        accelerate(self)

    def dense(self, images: Tensor) -> DenseOutputs:
        pyramid = self.backbone(images)
        features = [pyramid[name] for name in self.levels]
        if self.coarse_head is None:
            maps = self.head(features)
        else:
            finest, coarse = self.head(features[:1]), self.coarse_head(features[1:])
            maps = {name: finest[name] + coarse[name] for name in finest}
        return self._outputs(features, maps, self.decoder)._replace(detail=pyramid.get("detail"))

    def losses(self, dense: DenseOutputs, truth: GroundTruth) -> dict[str, Tensor]:
        with self._float32():
            assignment = self.criterion.match(dense, truth)
            losses = self.criterion(dense, truth, assignment, self.decoder.units(dense.points))
        losses |= self._sgfem_losses(dense, truth, self.criterion)
        return losses | self._mask_losses(dense, truth, assignment)

    def _mask_losses(
        self, dense: DenseOutputs, truth: GroundTruth, assignment: Assignment
    ) -> dict[str, Tensor]:
        return {}

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # Weights trained without SGFEM start both heads.
        head, coarse_head = f"{prefix}head.", f"{prefix}coarse_head."
        if self.coarse_head is not None and not any(key.startswith(coarse_head) for key in state):
            for key in [key for key in state if key.startswith(head)]:
                state[coarse_head + key.removeprefix(head)] = state[key]
        super()._load_from_state_dict(state, prefix, *args)

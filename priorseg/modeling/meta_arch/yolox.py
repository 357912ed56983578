"""YOLOX, with a place for SGFEM."""

from typing import Any

from torch import Tensor

from priorseg.modeling.dense.structures import DenseOutputs, GroundTruth
from priorseg.modeling.fcos.criterion import FCOSCriterion
from priorseg.modeling.layers import accelerate
from priorseg.modeling.meta_arch.dense import DenseDetector
from priorseg.modeling.yolox.criterion import YOLOXCriterion
from priorseg.modeling.yolox.head import YOLOXHead, decode


class YOLOX(DenseDetector):
    """Takes `DenseDetector`'s arguments too. SGFEM reads the head's stems, which are one width."""

    PREDICTIONS = ("classifier", "box", "objectness")

    def __init__(self, *, head: YOLOXHead, criterion: YOLOXCriterion, **dense: Any) -> None:
        super().__init__(**dense)
        self.head, self.criterion = head, criterion
        # SimOTA needs a predicted box, which SGFEM's points lack, so FCOS's rule labels them.
        self.sub_grid_rule = FCOSCriterion(size_limits=[8 * x for x in self.strides[:-1]])
        accelerate(self)

    def dense(self, images: Tensor) -> DenseOutputs:
        pyramid = self.backbone(images)
        maps = self.head([pyramid[name] for name in self.levels])
        return self._outputs(maps["stem"], maps, decode)

    def losses(self, dense: DenseOutputs, truth: GroundTruth) -> dict[str, Tensor]:
        with self._float32():
            losses = self.criterion(dense, truth)
        return losses | self._sgfem_losses(dense, truth, self.sub_grid_rule)

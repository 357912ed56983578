"""SODet on a video in one pass a frame: the masks of one frame are the map of the next."""

import cv2
import numpy as np
import torch
from detectron2.structures import Instances
from torch import Tensor

from priorseg.errors import UserError
from priorseg.inference.predictor import Predictor, TorchPredictor
from priorseg.ops.lazy_masks import LazyMasks
from priorseg.priors import SODet

_THUMBNAIL = 96
# Once the camera's move is undone, frames less alike than this are of different shots.
_LEAST_CORRELATION = 0.8


class Follower:
    """Call it on a video's (H, W, 3) frames in order. It gives the detections and the (h, w) map.

    Args:
        every: step 1 runs on one frame in this many, and after a cut, to find new objects.
    """

    def __init__(self, predictor: Predictor, every: int) -> None:
        if not (isinstance(predictor, TorchPredictor) and isinstance(predictor.model, SODet)):
            raise UserError("Only a SODet has a step 1 to skip, and not once it is exported.")
        self.predictor, self.model, self.every = predictor, predictor.model, every
        self.age = 0  # frames since step 1
        self.last: tuple[np.ndarray, Instances] | None = None

    def __call__(self, rgb: np.ndarray) -> tuple[Instances, np.ndarray]:
        inputs, thumbnail = self.predictor.mapper.map_image(rgb, {"lazy_masks": True}), _small(rgb)
        prior = self._carried(thumbnail, rgb.shape[:2], inputs["image"].shape[1:])
        self.age = 1 if prior is None else self.age + 1
        if prior is None:
            with self.predictor.runtime.autocast():
                [prior] = self.model.prior_maps([inputs])
        found = self.predictor.run(inputs | {"prior_map": prior})
        self.last = thumbnail, found
        return found, prior.cpu().numpy()

    def _carried(
        self, thumbnail: np.ndarray, frame: tuple[int, ...], size: torch.Size
    ) -> Tensor | None:
        """The last frame's masks, moved as the camera has: `size`. None if step 1 is due."""
        if self.last is None or self.age >= self.every or self.last[1].image_size != frame:
            return None
        move = camera_move(self.last[0], thumbnail)
        if move is None:
            return None
        masks = self.last[1].pred_masks[self.last[1].scores >= self.model.min_score]
        axes = zip((masks.rows, masks.columns), size, move[::-1], strict=True)
        prior = masks.grids.new_zeros(size)
        for mask in LazyMasks(masks.grids, *(_moved(*x) for x in axes)).in_chunks():
            torch.maximum(prior, mask[0], out=prior)
        return prior


def camera_move(before: np.ndarray, after: np.ndarray) -> tuple[float, float] | None:
    """How far right and down the picture went, as shares of its sides; None at a cut."""
    window = cv2.createHanningWindow(before.shape[::-1], cv2.CV_32F)
    (dx, dy), _ = cv2.phaseCorrelate(before * window, after * window)
    x, y = round(dx), round(dy)
    old = before[max(-y, 0) : _THUMBNAIL - max(y, 0), max(-x, 0) : _THUMBNAIL - max(x, 0)]
    new = after[max(y, 0) : _THUMBNAIL - max(-y, 0), max(x, 0) : _THUMBNAIL - max(-x, 0)]
    if cv2.matchTemplate(old, new, cv2.TM_CCOEFF_NORMED)[0, 0] < _LEAST_CORRELATION:
        return None
    return dx / _THUMBNAIL, dy / _THUMBNAIL


def _small(rgb: np.ndarray) -> np.ndarray:
    gray = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (2 * _THUMBNAIL,) * 2)
    return cv2.resize(gray.astype(np.float32), (_THUMBNAIL,) * 2, interpolation=cv2.INTER_AREA)


def _moved(resampler: Tensor, pixels: int, share: float) -> Tensor:
    """A (..., H, cells) resampler, for an output of `pixels` that is moved by `share` of itself."""
    old = resampler.shape[-2]
    places = ((torch.arange(pixels, device=resampler.device) + 0.5) / pixels - share) * old
    return resampler[..., places.long().clamp(0, old - 1), :]

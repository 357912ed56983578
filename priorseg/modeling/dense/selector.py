"""From a prediction at every point to an image's detections."""

import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import boxes as box_ops

from priorseg.modeling.dense.structures import DenseOutputs, Detections


class DetectionSelector(nn.Module):
    """A detection's score is class probability x quality (centerness, or objectness).

    Args:
        threshold: on that product, or on the class alone.
        root: the score is the product's square root.
        one_class: a point offers only its likeliest class.
        per_level: how many candidates each level gives to NMS.
    """

    def __init__(
        self,
        *,
        threshold: float = 0.05,
        threshold_with_quality: bool = True,
        root: bool = True,
        one_class: bool = False,
        per_level: int = 1000,
        nms_threshold: float = 0.6,
        max_detections: int = 100,
    ) -> None:
        super().__init__()
        self.threshold, self.threshold_with_quality = threshold, threshold_with_quality
        self.root, self.one_class = root, one_class
        self.per_level, self.nms_threshold = per_level, nms_threshold
        self.max_detections = max_detections

    def forward(self, dense: DenseOutputs, image: int, min_score: float = 0) -> Detections:
        probability = dense.class_logits[image].sigmoid()
        product = probability * dense.quality_logits[image, :, None].sigmoid()
        passes = (product if self.threshold_with_quality else probability) > self.threshold
        num_classes = probability.shape[1]
        if self.one_class:
            every_class = torch.arange(num_classes, device=product.device)
            passes = passes & (every_class == probability.argmax(1, keepdim=True))
        product = torch.where(passes, product, 0.0).flatten()

        candidates, first = [], 0
        for level in dense.features:
            count = level.shape[2] * level.shape[3] * num_classes
            # Padded, so that k is the same at every image size.
            padded = F.pad(product[first : first + count], (0, self.per_level))
            best, index = padded.topk(self.per_level)
            candidates.append(index[best > 0] + first)
            first = first + count
        index = torch.cat(candidates)
        points, classes = index // num_classes, index % num_classes
        scores = product[index].sqrt() if self.root else product[index]

        if min_score:
            wanted = scores >= min_score
            points, classes, scores = points[wanted], classes[wanted], scores[wanted]

        taken = dense.points.take(points)
        boxes = taken.boxes(dense.distances[image, points])
        # torchvision parts the classes by offsets, which keeps them apart only above 0.
        lowest = F.pad(boxes.flatten(), (0, 1)).min()
        kept = box_ops.batched_nms(boxes - lowest, scores, classes, self.nms_threshold)
        kept = kept[: self.max_detections]
        return Detections(
            boxes[kept], scores[kept], classes[kept], points[kept], taken.strides[kept]
        )

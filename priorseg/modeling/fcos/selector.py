"""From a prediction at every point to an image's detections."""

import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import batched_nms

from priorseg.modeling.fcos.structures import DenseOutputs, Detections


class DetectionSelector(nn.Module):
    """A detection's score is sqrt(class probability x centerness).

    Args:
        threshold: on class x centerness, or on the class alone.
        per_level: how many candidates each level gives to NMS.
    """

    def __init__(
        self,
        *,
        threshold: float = 0.05,
        threshold_with_centerness: bool = True,
        per_level: int = 1000,
        nms_threshold: float = 0.6,
        max_detections: int = 100,
    ) -> None:
        super().__init__()
        self.threshold, self.threshold_with_centerness = threshold, threshold_with_centerness
        self.per_level, self.nms_threshold = per_level, nms_threshold
        self.max_detections = max_detections

    def forward(self, dense: DenseOutputs, image: int) -> Detections:
        probability = dense.class_logits[image].sigmoid()
        product = probability * dense.centerness_logits[image, :, None].sigmoid()
        passes = (product if self.threshold_with_centerness else probability) > self.threshold
        product = torch.where(passes, product, 0.0).flatten()
        num_classes = probability.shape[1]

        candidates, first = [], 0
        for level in dense.features:
            count = level.shape[2] * level.shape[3] * num_classes
            # Padded, so that k is the same at every image size.
            best, index = F.pad(product[first : first + count], (0, self.per_level)).topk(
                self.per_level
            )
            candidates.append(index[best > 0] + first)
            first = first + count
        index = torch.cat(candidates)
        points, classes, scores = index // num_classes, index % num_classes, product[index].sqrt()

        xy, distances = dense.points.xy[points], dense.distances[image, points]
        boxes = torch.cat([xy - distances[:, :2], xy + distances[:, 2:]], dim=1)
        # torchvision parts the classes by offsets, which keeps them apart only above 0.
        lowest = F.pad(boxes.flatten(), (0, 1)).min()
        kept = batched_nms(boxes - lowest, scores, classes, self.nms_threshold)[
            : self.max_detections
        ]
        return Detections(boxes[kept], scores[kept], classes[kept], points[kept])

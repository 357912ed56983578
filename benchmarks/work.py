"""What every contestant is given."""

from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.structures import Boxes, Instances, PolygonMasks

Batch = list[dict[str, Any]]


class Work(NamedTuple):
    size: tuple[int, int]  # of the network's input
    output: tuple[int, int] | None  # of the picture; training has none


def make_batch(size: tuple[int, int], output: tuple[int, int] | None) -> Batch:
    """One image to predict on, or two to train on with 15 elliptical objects between them."""
    random = np.random.default_rng(0)

    def image() -> torch.Tensor:
        return torch.from_numpy(random.integers(0, 256, (3, *size), dtype=np.uint8))

    def objects(count: int) -> Instances:
        radii = np.exp(random.uniform(np.log(15), np.log(250), (count, 2)))
        centers = random.uniform(radii, np.array(size[::-1]) - radii)
        angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
        circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        return Instances(
            size,
            gt_boxes=Boxes(torch.tensor(np.hstack([centers - radii, centers + radii]))),
            gt_classes=torch.from_numpy(random.integers(0, 80, count)),
            gt_masks=PolygonMasks(
                [[(c + r * circle).ravel()] for c, r in zip(centers, radii, strict=True)]
            ),
        )

    if output is not None:
        return [{"image": image(), "height": output[0], "width": output[1]}]
    return [{"image": image(), "instances": objects(count)} for count in (7, 8)]


def tamed(model: Any, pixel_std: float) -> Any:
    """Keep a random ResNet's activations near 1: without trained norms they explode."""
    for name, scale in model.backbone.bottom_up.named_buffers():
        if name.endswith("conv3.norm.weight"):
            scale.fill_(0.2)
    model.backbone.bottom_up.stem.conv1.norm.weight.fill_(pixel_std / 58)
    return model

"""A narrow feature pyramid, whose norms fold into its convolutions."""

import torch.nn.functional as F
from detectron2.layers import ShapeSpec, get_norm
from detectron2.modeling import Backbone
from torch import Tensor, nn

from priorseg.errors import UserError
from priorseg.modeling.backbones.darknet import SpatialPyramidPooling
from priorseg.modeling.layers import Conv2d, conv_block

_STRIDES = [4, 8, 16, 32]


class LightFPN(Backbone):
    """Gives the levels "p3" to "p5", and for the masks a map at stride 4, "detail".

    Args:
        bottom_up: its maps are at strides 4, 8, 16 and 32.
        pooled: channels of the pooling that lets the coarsest map see the whole scene.
    """

    def __init__(
        self, *, bottom_up: Backbone, channels: int, detail_channels: int, pooled: int
    ) -> None:
        super().__init__()
        shapes = sorted(bottom_up.output_shape().items(), key=lambda x: x[1].stride)
        if [x.stride for _, x in shapes] != _STRIDES:
            raise UserError(f"LightFPN needs a backbone with maps at the strides {_STRIDES}.")
        self.bottom_up, self.in_features = bottom_up, [name for name, _ in shapes]
        self.channels = channels

        def projection(inputs: int, outputs: int) -> Conv2d:
            return Conv2d(inputs, outputs, 1, bias=False, norm=get_norm("BN", outputs))

        c2, c3, c4, c5 = (x.channels for _, x in shapes)
        self.detail = projection(c2, detail_channels)
        self.laterals = nn.ModuleList(projection(x, channels) for x in (c3, c4))
        self.top = nn.Sequential(
            projection(c5, pooled), SpatialPyramidPooling(pooled), projection(pooled, channels)
        )
        self.outputs = nn.ModuleList(
            conv_block(channels, channels, get_norm("BN", channels), bias=False) for _ in range(3)
        )

    @property
    def size_divisibility(self) -> int:
        return _STRIDES[-1]

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {f"p{n}": ShapeSpec(channels=self.channels, stride=2**n) for n in (3, 4, 5)}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.bottom_up(images)
        c2, c3, c4, c5 = (maps[name] for name in self.in_features)
        p5 = self.outputs[2](self.top(c5))
        p4 = self.outputs[1](self.laterals[1](c4) + F.interpolate(p5, scale_factor=2))
        p3 = self.outputs[0](self.laterals[0](c3) + F.interpolate(p4, scale_factor=2))
        return {"detail": self.detail(c2), "p3": p3, "p4": p4, "p5": p5}

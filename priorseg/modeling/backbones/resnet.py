"""Detectron2's ResNet, named by its depth."""

from collections.abc import Sequence

from detectron2.modeling.backbone import resnet

from priorseg.errors import require_choice
from priorseg.modeling.backbones.global_context import GlobalContext
from priorseg.modeling.backbones.imagenet import register_timm_paths

# A config that builds this class may name `timm://` weights, under Detectron2's own trainer too.
register_timm_paths()

_BLOCKS = {
    10: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
}


class ResNet(resnet.ResNet):
    """
    Args:
        width: the stem's channels; ImageNet weights need 64.
        stride_in_1x1: where a bottleneck block halves the map. True for the MSRA weights,
            False for torchvision's.
        freeze_at: 1 freezes the stem, 2 also res2, and so on.
        norm: Detectron2's name for it. "naiveSyncBN" shares a batch's statistics among any
            count of processes, one included, on any device.
        context_stages: the stages whose blocks get GCNet's global context, such as "res3".
        context_ratio: the share of channels in that block's bottleneck.
    """

    def __init__(
        self,
        *,
        depth: int,
        width: int = 64,
        norm: str = "FrozenBN",
        stride_in_1x1: bool = False,
        freeze_at: int = 2,
        out_features: Sequence[str] = ("res3", "res4", "res5"),
        context_stages: Sequence[str] = (),
        context_ratio: float = 1 / 16,
    ) -> None:
        require_choice("The ResNet's depth", depth, _BLOCKS)
        require_choice("The ResNet's norm", norm, ["FrozenBN", "BN", "GN", "SyncBN", "naiveSyncBN"])
        stages, in_channels = [], width
        for index, count in enumerate(_BLOCKS[depth]):
            channels = width * 2**index
            if depth < 50:
                block = {"block_class": resnet.BasicBlock, "out_channels": channels}
            else:
                block = {
                    "block_class": resnet.BottleneckBlock,
                    "out_channels": 4 * channels,
                    "bottleneck_channels": channels,
                    "stride_in_1x1": stride_in_1x1,
                }
            strides = [2 if index else 1] + [1] * (count - 1)
            stage = self.make_stage(
                num_blocks=count,
                in_channels=in_channels,
                stride_per_block=strides,
                norm=norm,
                **block,
            )
            stages.append(stage)
            in_channels = block["out_channels"]
        stem = resnet.BasicStem(3, width, norm)
        super().__init__(stem, stages, out_features=list(out_features), freeze_at=freeze_at)
        for name in context_stages:
            require_choice("A stage of the ResNet", name, self.stage_names)
            for unit in self.get_submodule(name):
                # A block's last convolution has no activation, and the shortcut is added next.
                last = unit.conv2 if depth < 50 else unit.conv3
                last.activation = GlobalContext(last.out_channels, context_ratio)

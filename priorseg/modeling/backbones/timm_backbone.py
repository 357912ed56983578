"""Any of timm's networks with a pyramid of features, as a Detectron2 backbone."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any

import torch
from detectron2.modeling import Backbone
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from priorseg.errors import UserError
from priorseg.modeling.backbones.imagenet import timm_features


def feature_name(stride: int) -> str:
    """As in a ResNet: "res2" is at stride 4."""
    return f"res{stride.bit_length() - 1}"


class TimmBackbone(Backbone):
    """Its batch norms keep ImageNet's statistics, which a batch of a few images would spoil.

    Args:
        name: timm's. The weights come from `train.init_checkpoint`.
        out_features: "res2" to "res5", the maps at strides 4 to 32.
        freeze_at: 2 freezes all that makes "res2"; 0 freezes nothing.
    """

    def __init__(
        self,
        *,
        name: str,
        out_features: Sequence[str] = ("res3", "res4", "res5"),
        freeze_at: int = 2,
    ) -> None:
        super().__init__()
        self.network: Any = timm_features(name)
        info = self.network.feature_info
        strides, channels = info.reduction(), info.channels()
        places = {feature_name(x): n for n, x in enumerate(strides) if x.bit_count() == 1}
        if not set(out_features) <= set(places):
            raise UserError(
                f"timm's {name} has maps at the strides {strides}, and this model needs "
                f"{[2 ** int(x[3:]) for x in out_features]}. Choose a network with a pyramid."
            )
        self.places = {x: places[x] for x in out_features}
        self._out_features = list(out_features)
        self._out_feature_channels = {x: channels[n] for x, n in self.places.items()}
        self._out_feature_strides = {x: strides[n] for x, n in self.places.items()}
        self.channels_last = getattr(self.network, "output_fmt", None) == "NHWC"
        frozen = [n for n, x in enumerate(strides) if x <= 2**freeze_at]
        if frozen:
            self._freeze_through(info.module_name(frozen[-1]))
        self.train()

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.network(images)
        if self.channels_last:
            maps = [x.permute(0, 3, 1, 2) for x in maps]
        return {name: maps[place] for name, place in self.places.items()}

    @torch.no_grad()
    def fold_for_good(self, _dtype: torch.dtype) -> None:
        """Folds each batch norm into the convolution that is declared just before it.

        A few networks do not use them in that order. A trial shows it, and they keep their norms.
        """
        folded = deepcopy(self.network)
        for parent in list(folded.modules()):
            for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
                if _is_foldable(conv, norm):
                    statistics = (
                        norm.running_mean,
                        norm.running_var,
                        norm.eps,
                        norm.weight,
                        norm.bias,
                    )
                    conv.weight, conv.bias = fuse_conv_bn_weights(
                        conv.weight, conv.bias, *statistics
                    )
                    setattr(parent, name, getattr(norm, "act", nn.Identity()))
        stem = next(x for x in folded.modules() if isinstance(x, nn.Conv2d))
        channels = stem.in_channels + getattr(stem, "extra_weight", stem.weight[:, :0]).shape[1]
        trial = torch.randn(1, channels, 64, 64, generator=torch.Generator().manual_seed(0))
        pairs = zip(*(x(trial.to(stem.weight)) for x in (self.network, folded)), strict=True)
        if all((ours - theirs).norm() <= 1e-4 * ours.norm() for ours, theirs in pairs):
            self.network = folded

    def _freeze_through(self, last: str) -> None:
        # timm turns "stages.0" into "stages_0" in some networks, and wraps others in "model".
        modules = [
            (f".{name}.".replace("_", ".").removeprefix(".model"), x)
            for name, x in self.network.named_modules()
        ]
        prefix = f".{last}.".replace("_", ".")
        end = max((n for n, (name, _) in enumerate(modules) if name.startswith(prefix)), default=-1)
        for _, module in modules[: end + 1]:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)


def _is_foldable(conv: Any, norm: Any) -> bool:
    if not (isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)):
        return False
    # SODet's stem has a second kernel.
    return conv.out_channels == norm.num_features and not hasattr(conv, "extra_weight")

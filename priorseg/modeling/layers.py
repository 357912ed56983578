"""Detectron2's layers, computed faster."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2 import layers
from torch import Tensor, nn

from priorseg.ops.conv import same_conv
from priorseg.ops.losses import in_float32
from priorseg.ops.roi_align import roi_align


class Conv2d(layers.Conv2d):
    """Detectron2's convolution, with the same weights, computed faster.

    A norm with fixed statistics is folded into the kernel, so it costs no pass over the maps.
    """

    norm: nn.Module | None

    def forward(self, x: Tensor) -> Tensor:
        return self.over_levels([x])[0]

    def over_levels(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Apply the layer to each (B, C, H, W) map, preparing its kernel once."""
        weight, bias, norm = self._folded()
        same = tuple(side // 2 for side in self.kernel_size)
        if (self.stride, self.dilation, self.groups, self.padding) == ((1, 1), (1, 1), 1, same):
            maps = same_conv(maps, weight, bias)
        else:
            maps = [self._conv_forward(x, weight, bias) for x in maps]
        for layer in (norm, self.activation):
            maps = maps if layer is None else [layer(x) for x in maps]
        return list(maps)

    @torch.no_grad()
    def fold_for_good(self, dtype: torch.dtype) -> None:
        weight, bias, self.norm = self._folded()
        self.weight = nn.Parameter(weight.to(dtype), requires_grad=False)
        self.bias = None if bias is None else nn.Parameter(bias.to(dtype), requires_grad=False)

    def _folded(self) -> tuple[Tensor, Tensor | None, nn.Module | None]:
        """The kernel, the bias, and the norm that is left to apply."""
        norm: Any = self.norm
        resting = isinstance(norm, nn.BatchNorm2d) and not norm.training
        if norm is None or not (resting or isinstance(norm, layers.FrozenBatchNorm2d)):
            return self.weight, self.bias, norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        mean = norm.running_mean if self.bias is None else norm.running_mean - self.bias
        return self.weight * scale[:, None, None, None], norm.bias - mean * scale, None


class _Depthwise(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and self.training and torch.is_autocast_enabled("cpu")):
            return super().forward(x)
        # A CPU takes several times as long over this layer's gradient in bfloat16.
        with in_float32(x):
            return super().forward(x.float()).to(x.dtype)


class ROIAlign(layers.ROIAlign):
    def forward(self, maps: Tensor, regions: Tensor) -> Tensor:
        usual = self.aligned and self.sampling_ratio == 0 and maps.dtype == torch.float32
        if usual and maps.is_cpu and not (torch.jit.is_tracing() or torch.compiler.is_compiling()):
            return roi_align(maps, regions, self.output_size, self.spatial_scale)
        return super().forward(maps, regions)


def is_depthwise(module: nn.Module) -> bool:
    return isinstance(module, nn.Conv2d) and module.groups == module.in_channels > 1


def conv_block(in_channels: int, out_channels: int, norm: nn.Module | None, bias: bool) -> Conv2d:
    """3x3 convolution, norm, ReLU."""
    return Conv2d(in_channels, out_channels, 3, padding=1, bias=bias, norm=norm, activation=F.relu_)


def accelerate(model: nn.Module) -> None:
    """Put a model's Detectron2 layers on the fast path, in place."""
    for module in model.modules():
        if (
            isinstance(module, nn.Conv2d)
            and module.stride == (2, 2)
            and module.kernel_size == (3, 3)
        ):
            module.register_forward_pre_hook(_at_least_two_wide)
        if type(module) is layers.Conv2d:
            module.__class__ = Conv2d
        elif type(module) is nn.Conv2d and is_depthwise(module) and module.kernel_size[0] > 3:
            module.__class__ = _Depthwise
        elif type(module) is layers.ROIAlign:
            module.__class__ = ROIAlign
        elif isinstance(module, layers.NaiveSyncBatchNorm):
            module.register_forward_pre_hook(_float32_input)
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _at_least_two_wide(conv: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    # On a CPU, this layer's bfloat16 gradient is garbage for one column. Zeros change no output.
    return F.pad(inputs[0], (0, 1)) if conv.training and inputs[0].shape[3] == 1 else inputs[0]


def _float32_input(_norm: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    # Its variance is a difference of two means, which bfloat16 cannot hold.
    return inputs[0].float()


def fold_norms(model: nn.Module, dtype: torch.dtype = torch.float32) -> None:
    """Fold the norms once and for all. The model then predicts, but is not to be trained.

    Args:
        dtype: what autocast would turn the kernels into at every call.
    """
    for module in list(model.eval().modules()):
        if fold := getattr(module, "fold_for_good", None):
            fold(dtype)

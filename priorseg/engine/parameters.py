"""A model's parameters, grouped for an optimiser."""

from collections import defaultdict
from typing import Any

from torch import nn

from priorseg.modeling.backbones.imagenet import is_from_imagenet

_NORMS = (nn.modules.batchnorm._BatchNorm, nn.GroupNorm, nn.LayerNorm)


def parameter_groups(
    model: nn.Module, lr: float, backbone_factor: float = 1.0, decay_biases: bool = True
) -> list[dict[str, Any]]:
    """Norms get no weight decay. Few groups, so that a fused optimiser has few calls to make.

    Args:
        backbone_factor: the ImageNet network learns at this share of `lr`.
    """
    groups = defaultdict(list)
    for name, parameter in model.named_parameters():
        owner, _, kind = name.rpartition(".")
        decays = not isinstance(model.get_submodule(owner), _NORMS)
        decays &= decay_biases or kind != "bias"
        if parameter.requires_grad:
            groups[is_from_imagenet(name), decays].append(parameter)
    return [
        {"params": parameters, "lr": lr * backbone_factor if in_backbone else lr}
        | ({} if decays else {"weight_decay": 0.0})
        for (in_backbone, decays), parameters in sorted(groups.items(), key=lambda x: x[0])
    ]

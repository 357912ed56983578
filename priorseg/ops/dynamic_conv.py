"""CondInst's per-instance 1x1 network, as matrix products.

Letters: B images, N instances, C feature channels, h x w the feature map.
"""

import torch
from torch import Tensor

from priorseg.ops.grids import cell_centers


def kernel_sizes(channels: int) -> list[int]:
    """How a controller's output splits: three weight matrices, then three biases."""
    return [channels * (channels + 2), channels * channels, channels, channels, channels, 1]


def dynamic_mask_logits(
    features: Tensor, stride: int, images: Tensor, kernels: Tensor, origins: Tensor, reaches: Tensor
) -> Tensor:
    """Run each instance's network over its image's features.

    Args:
        features: (B, C, h, w), at `stride`.
        images: (N,) indices into B.
        kernels: (N, sum(kernel_sizes(C))).
        origins: (N, 2), each instance's point in pixels.
        reaches: (N,), what each instance's relative coordinates are divided by.

    Returns:
        (N, h, w).
    """
    batch, channels, height, width = features.shape
    first, bias1 = _first_layer(kernels, channels)
    # W (origin - pixel) / reach is linear in the pixel, so every instance can read the same
    # input: the origin goes into the bias and the reach into the weights.
    position = first[..., :2] / reaches[:, None, None]
    bias1 = bias1 + (position * origins[:, None]).sum(-1)
    # That input holds every image's channels, and an instance's weights are 0 on the others'.
    is_own = images[:, None, None, None] == torch.arange(batch, device=images.device)[:, None]
    spread = (first[:, :, None, 2:] * is_own).reshape(kernels.shape[0], channels, batch * channels)
    weights = torch.cat([-position, spread], dim=-1).flatten(0, 1)
    inputs = torch.cat([cell_centers(features, stride).T, features.flatten(2).flatten(0, 1)])
    x = torch.addmm(bias1.flatten()[:, None], weights, inputs).relu_()
    x = x.view(kernels.shape[0], channels, inputs.shape[1])
    return _later_layers(x, kernels).view(kernels.shape[0], height, width)


def window_mask_logits(crops: Tensor, kernels: Tensor) -> Tensor:
    """Run each instance's network over its own (N, C, M, M) features: (N, M, M).

    Its two coordinates go from -1 to 1 across the window.
    """
    count, channels, side = crops.shape[0], int(crops.shape[1]), int(crops.shape[2])
    first, bias = _first_layer(kernels, channels)
    across = (2 * torch.arange(side, device=crops.device) + 1) / side - 1
    places = torch.stack(torch.meshgrid(across, across, indexing="xy"))
    inputs = torch.cat([places.expand(count, -1, -1, -1), crops], dim=1).flatten(2)
    x = torch.baddbmm(bias[..., None], first, inputs).relu_()
    return _later_layers(x, kernels).view(count, side, side)


def _first_layer(kernels: Tensor, channels: int) -> tuple[Tensor, Tensor]:
    """(N, C, 2 + C) weights, the coordinates' first, and (N, C) biases."""
    weights, _, _, bias, _, _ = kernels.split(kernel_sizes(int(channels)), dim=1)
    return weights.unflatten(1, (channels, channels + 2)), bias


def _later_layers(x: Tensor, kernels: Tensor) -> Tensor:
    """(N, C, pixels) -> (N, 1, pixels)."""
    channels = int(x.shape[1])
    _, second, third, _, bias2, bias3 = kernels.split(kernel_sizes(channels), dim=1)
    x = torch.baddbmm(bias2[..., None], second.unflatten(1, (channels, channels)), x).relu_()
    return torch.baddbmm(bias3[..., None], third[:, None], x)

"""ROIAlign as two small matrix products a region, for a CPU, where torchvision's has one thread.

Bilinear sampling and averaging act on rows and on columns apart, so a region's M x M output is
rows @ crop @ columns'.

Letters: B images, C channels, H x W a map, N regions.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


def roi_align(maps: Tensor, regions: Tensor, size: tuple[int, int], scale: float) -> Tensor:
    """torchvision's, aligned and with adaptive sampling: (N, C, *size).

    Args:
        maps: (B, C, H, W), float32.
        regions: (N, 5): the image's index, and an XYXY box that `scale` takes to the map.
    """
    left, top, right, bottom = (regions[:, 1:].detach() * scale - 0.5).unbind(1)
    rows = _bin_weights(top, bottom, size[0], maps.shape[2])
    columns = _bin_weights(left, right, size[1], maps.shape[3])
    with torch.autocast("cpu", enabled=False):
        pooled = _Pool.apply(maps.permute(0, 2, 3, 1), regions[:, 0].long(), rows, columns)
    return pooled.permute(0, 3, 1, 2)


def _bin_weights(start: Tensor, end: Tensor, bins: int, cells: int) -> Tensor:
    """How much each bin takes of each cell, along one axis: (N, bins, cells)."""
    width = ((end - start) / bins)[:, None, None]
    samples = width.ceil()
    index = torch.arange(int(samples.max()) if len(samples) else 0)
    step = width / samples.clamp(min=1)
    at = start[:, None, None] + torch.arange(bins)[:, None] * width + (index + 0.5) * step
    share = ((index < samples) & (at >= -1) & (at <= cells)) / samples.clamp(min=1)
    at = at.clamp(0, cells - 1)
    weights = start.new_zeros(len(start), bins, cells)
    weights.scatter_add_(2, at.floor().long(), share * (1 - at.frac()))
    return weights.scatter_add_(2, at.ceil().long(), share * at.frac())


def _crops(
    maps: Tensor, images: Tensor, rows: Tensor, columns: Tensor
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each region, a view of the (h, w * C) cells that it reads, and their weights."""

    def spans(weights: Tensor) -> list[slice]:
        read = weights.any(1).byte()
        firsts, ends = read.argmax(1), read.shape[1] - read.flip(1).argmax(1)
        return [slice(*span) for span in zip(firsts.tolist(), ends.tolist(), strict=True)]

    places = zip(images.tolist(), spans(rows), spans(columns), strict=True)
    for region, (image, ys, xs) in enumerate(places):
        yield maps[image, ys, xs].flatten(1), rows[region, :, ys], columns[region, :, xs]


class _Pool(torch.autograd.Function):
    """Autograd alone would make a gradient of the whole map for each region."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        ctx.save_for_backward(images, rows, columns)
        ctx.shape, channels = maps.shape, maps.shape[3]
        pooled = maps.new_empty(len(images), rows.shape[1], columns.shape[1], channels)
        crops = _crops(maps.contiguous(), images, rows, columns)
        for output, (crop, down, across) in zip(pooled, crops, strict=True):
            torch.matmul(across, (down @ crop).view(len(down), -1, channels), out=output)
        return pooled

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, pooled: Tensor) -> tuple[Tensor | None, ...]:
        gradient = pooled.new_zeros(ctx.shape)
        crops = _crops(gradient, *ctx.saved_tensors)
        with torch.autocast("cpu", enabled=False):
            for output, (crop, down, across) in zip(pooled.contiguous(), crops, strict=True):
                crop.addmm_(down.T, (across.T @ output).flatten(1))
        return gradient, None, None, None

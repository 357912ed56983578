"""Winograd convolution (Lavin and Gray 2016) as matrix products, for float32 on a CPU.

A 4x4 block of outputs costs 36 multiplications in place of 144 with a 3x3 kernel, and 64 in
place of 400 with a 5x5. GPU libraries do this themselves; PyTorch's CPU kernels do not.

Letters: B images, C input and K output channels, r kernel side, n = r + 3 tile side, T tiles.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK = 4
# Small numbers and their reciprocals keep the rounding error near 1e-6 of the output's range.
_NODES = (0.0, 1.0, -1.0, 0.5, -2.0, 2.0, -0.5)
# Below these sizes the transforms cost more than the multiplications that they save.
_MIN_CHANNELS = 256
_MIN_TILES = 48


class _Transforms(NamedTuple):
    kernel: Tensor  # (n*n, r*r)
    input: Tensor  # (n*n, n*n)
    output: Tensor  # (16, n*n)


def winograd_suits(maps: Sequence[Tensor], weight: Tensor) -> bool:
    """Whether `winograd_conv` beats the library's convolution on these (B, C, H, W) maps."""
    if torch.jit.is_tracing() or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
        return False
    return (
        weight.is_cpu
        and weight.dtype == torch.float32
        and weight.shape[2:] in ((3, 3), (5, 5))
        and min(weight.shape[:2]) >= _MIN_CHANNELS
        and sum(_tile_grid(x.shape).numel() for x in maps) >= _MIN_TILES
    )


def winograd_conv(maps: Sequence[Tensor], weight: Tensor, bias: Tensor | None) -> list[Tensor]:
    """Convolve each (B, C, H, W) map with one (K, C, r, r) kernel: stride 1, same padding."""
    return list(_WinogradConv.apply(weight, bias, *maps))


class _WinogradConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor | None, *maps: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(weight, *maps)
        return _convolve(maps, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        weight, *maps = ctx.saved_tensors
        wants_weight, wants_bias, *wants_maps = ctx.needs_input_grad
        weight_grad = _weight_gradient(maps, grads, weight.shape[-1]) if wants_weight else None
        bias_grad = torch.stack([g.sum((0, 2, 3)) for g in grads]).sum(0) if wants_bias else None
        if not any(wants_maps):
            return weight_grad, bias_grad, *[None] * len(maps)
        return weight_grad, bias_grad, *_convolve(grads, weight.flip(2, 3).transpose(0, 1), None)


def _convolve(maps: Sequence[Tensor], weight: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
    side = weight.shape[-1]
    transforms = _transforms(side)
    kernel = _mix(transforms.kernel, weight.permute(2, 3, 0, 1).flatten(0, 1))  # (n*n, K, C)
    products = _mix(transforms.input, _cut(maps, side // 2)) @ kernel.mT  # (n*n, T, K)
    return _join(_mix(transforms.output, products), [x.shape for x in maps], bias)


def _weight_gradient(maps: Sequence[Tensor], grads: Sequence[Tensor], side: int) -> Tensor:
    transforms = _transforms(side)
    inputs = _mix(transforms.input, _cut(maps, side // 2))  # (n*n, T, C)
    outputs = _mix(transforms.output.T, _cut(grads, 0))  # (n*n, T, K)
    taps = _mix(transforms.kernel.T, outputs.mT @ inputs)  # (r*r, K, C)
    return taps.permute(1, 2, 0).unflatten(2, (side, side))


def _mix(matrix: Tensor, planes: Tensor) -> Tensor:
    """(P, Q) and (Q, X, Y) -> (P, X, Y)."""
    # One small product for each X stays in the cache; a single long, thin one is twice as slow.
    return torch.bmm(matrix.expand(planes.shape[1], -1, -1), planes.transpose(0, 1)).transpose(0, 1)


def _tile_grid(shape: torch.Size) -> torch.Size:
    return torch.Size((shape[0], -(-shape[2] // BLOCK), -(-shape[3] // BLOCK)))


def _cut(maps: Sequence[Tensor], halo: int) -> Tensor:
    """Every map's 4x4 blocks, each with `halo` pixels around it: (side*side, T, C)."""
    side = BLOCK + 2 * halo
    counts = [_tile_grid(x.shape).numel() for x in maps]
    tiles = maps[0].new_empty(sum(counts), side, side, maps[0].shape[1])
    for x, share in zip(maps, tiles.split(counts), strict=True):
        padding = (0, 0, halo, halo + -x.shape[3] % BLOCK, halo, halo + -x.shape[2] % BLOCK)
        pixels = x.permute(0, 2, 3, 1)
        if any(padding):
            pixels = F.pad(pixels, padding)
        windows = pixels.unfold(1, side, BLOCK).unfold(2, side, BLOCK).permute(0, 1, 2, 4, 5, 3)
        share.view(windows.shape).copy_(windows)
    return tiles.flatten(1, 2).transpose(0, 1)


def _join(blocks: Tensor, shapes: list[torch.Size], bias: Tensor | None) -> tuple[Tensor, ...]:
    """(16, T, K) blocks -> channels-last maps with the batch and image sizes of `shapes`."""
    grids = [_tile_grid(shape) for shape in shapes]
    shares = blocks.split([grid.numel() for grid in grids], dim=1)
    channels, maps = blocks.shape[2], []
    for share, (batch, rows, columns), shape in zip(shares, grids, shapes, strict=True):
        size = (batch, channels, rows * BLOCK, columns * BLOCK)
        x = torch.empty(size, dtype=blocks.dtype, memory_format=torch.channels_last)
        target = x.view(batch, channels, rows, BLOCK, columns, BLOCK).permute(3, 5, 0, 2, 4, 1)
        if bias is None:
            target.copy_(share.view(target.shape))
        else:
            torch.add(share.view(target.shape), bias, out=target)
        maps.append(x if size[2:] == shape[2:] else x[..., : shape[2], : shape[3]].clone())
    return tuple(maps)


@cache
def _transforms(side: int) -> _Transforms:
    """Toom-Cook: evaluate at the nodes and at infinity, multiply, interpolate; transposed."""
    tile = BLOCK + side - 1

    def evaluation(terms: int) -> Tensor:
        rows = [[node**power for power in range(terms)] for node in _NODES[: tile - 1]]
        return torch.tensor([*rows, [0.0] * (terms - 1) + [1.0]], dtype=torch.float64)

    per_axis = evaluation(side), evaluation(tile).inverse().T, evaluation(BLOCK).T
    return _Transforms(*(torch.kron(m.contiguous(), m.contiguous()).float() for m in per_axis))

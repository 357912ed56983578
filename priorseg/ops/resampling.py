"""CondInst's bilinear upsampling, and resizing along one axis as a matrix."""

import torch
from torch import Tensor


def aligned_upsample(x: Tensor, factor: int) -> Tensor:
    """Upsample the last two axes; output p reads input (p - factor // 2) / factor, clamped."""
    for axis in (x.dim() - 1, x.dim() - 2) if factor > 1 else ():
        phases = [_read_at_offset(x, axis, (p - factor // 2) / factor) for p in range(factor)]
        # Spelt out, since ONNX cannot infer a side of an empty tensor.
        shape = [side * factor if index == axis else side for index, side in enumerate(x.shape)]
        x = torch.stack(phases, dim=axis + 1).reshape(shape)
    return x


def _read_at_offset(x: Tensor, axis: int, offset: float) -> Tensor:
    if offset == 0:
        return x
    lead = (slice(None),) * axis
    kept = (slice(None, 1), slice(None, -1)) if offset < 0 else (slice(1, None), slice(-1, None))
    return torch.lerp(x, torch.cat([x[(*lead, part)] for part in kept], dim=axis), abs(offset))


def mask_resampler(cells: int, stride: int, image: int, output: int) -> Tensor:
    """One axis of "upsample by `stride`, crop to `image`, resize to `output`": (output, cells).

    The upsampling is `aligned_upsample`'s and the resize is plain bilinear. Both are linear,
    so one matrix does them at once, and no mask is ever made at the size in between.
    """
    pixel = _within((torch.arange(output).float() + 0.5) * (image / output) - 0.5, image)[:, None]

    def upsampled(at: Tensor) -> Tensor:
        return _tent(_within((at - stride // 2) / stride, cells) - torch.arange(cells))

    below = pixel.floor()
    return torch.lerp(upsampled(below), upsampled(pixel.ceil()), pixel - below)


def box_resampler(cells: int, starts: Tensor, ends: Tensor, output: int) -> Tensor:
    """One axis of Detectron2's pasting of masks into their (N,) boxes: (N, output, cells)."""
    pixels = torch.arange(output, device=starts.device).float() + 0.5
    position = (pixels - starts[:, None]) / (ends - starts)[:, None] * cells - 0.5
    return _tent(position[..., None] - torch.arange(cells, device=starts.device))


def _tent(distance: Tensor) -> Tensor:
    return (1 - distance.abs()).relu()


def _within(position: Tensor, count: int) -> Tensor:
    # In a traced graph, `count` is a tensor.
    return torch.minimum(position.relu(), position.new_ones(()) * (count - 1))

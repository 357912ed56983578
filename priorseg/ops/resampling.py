"""CondInst's bilinear upsampling, and masks brought from their coarse grid to an image's size.

Letters: N masks, h x w the coarse grid, H x W the output.
"""

import torch
from torch import Tensor

_TILE = 192


def aligned_upsample(x: Tensor, factor: int) -> Tensor:
    """Upsample the last two axes; output p reads input (p - factor // 2) / factor, clamped."""
    for axis in (x.dim() - 1, x.dim() - 2) if factor > 1 else ():
        phases = [_read_at_offset(x, axis, (p - factor // 2) / factor) for p in range(factor)]
        x = torch.stack(phases, dim=axis + 1).flatten(axis, axis + 1)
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
    pixel = ((torch.arange(output) + 0.5) * (image / output) - 0.5).clamp(0, image - 1)[:, None]

    def upsampled(at: Tensor) -> Tensor:
        position = ((at - stride // 2) / stride).clamp(0, cells - 1)
        return (1 - (position - torch.arange(cells)).abs()).clamp(min=0)

    return torch.lerp(upsampled(pixel.floor()), upsampled(pixel.ceil()), pixel.frac())


def resample(probabilities: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """(N, h, w) through (H, h) and (W, w) resamplers: (N, H, W)."""
    return rows @ (probabilities @ columns.T)


def binary_masks(probabilities: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`resample(...) > 0.5`, a tile at a time, skipping tiles where a mask must be empty.

    An output pixel is a weighted mean of a few cells, so it passes 0.5 only if one of them does.
    """
    device = probabilities.device
    masks = torch.zeros(
        len(probabilities), len(rows), len(columns), dtype=torch.bool, device=device
    )
    row_bands, rows_read = _bands(rows)
    column_bands, columns_read = _bands(columns)
    hits = resample((probabilities > 0.5).float(), rows_read, columns_read).cpu() > 0
    for i, j in hits.any(0).nonzero().tolist():
        (out_y, in_y), (out_x, in_x) = row_bands[i], column_bands[j]
        present = hits[:, i, j].nonzero()[:, 0].to(device)
        cells = probabilities[:, in_y, in_x].index_select(0, present)
        tile = resample(cells, rows[out_y, in_y], columns[out_x, in_x]) > 0.5
        masks[:, out_y, out_x].index_copy_(0, present, tile)
    return masks


def _bands(resampler: Tensor) -> tuple[list[tuple[slice, slice]], Tensor]:
    """Each band's outputs and the cells that they read, as slices and as (bands, cells) 0/1."""
    read = torch.stack([band.any(0) for band in resampler.split(_TILE)])
    slices = []
    for number, flags in enumerate(read.cpu()):
        first, last = flags.nonzero()[[0, -1], 0].tolist()
        slices.append((slice(number * _TILE, (number + 1) * _TILE), slice(first, last + 1)))
    return slices, read.float()

"""Masks that stay on their coarse grid until they are needed, and then grow one at a time.

Letters: N masks, h x w the coarse grid, H x W the output.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from priorseg.ops.losses import in_float32

_MOST_TAPS = 4  # cells that one output reads, along an axis


class Crop(NamedTuple):
    """A mask that is empty outside these pixels."""

    top: int
    left: int
    pixels: Tensor  # (height, width) booleans

    @property
    def window(self) -> tuple[slice, slice]:
        height, width = self.pixels.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)


@dataclass(frozen=True)
class LazyMasks:
    """A mask is rows @ grid @ columns' > 0.5. It can be a field of Detectron2's `Instances`."""

    grids: Tensor  # (N, h, w) probabilities
    rows: Tensor  # (H, h) for all, or (N, H, h)
    columns: Tensor  # (W, w) for all, or (N, W, w)

    def __len__(self) -> int:
        return self.grids.shape[0]

    def __getitem__(self, index: Any) -> "LazyMasks":
        axes = [x if x.dim() == 2 else x[index] for x in (self.rows, self.columns)]
        return LazyMasks(self.grids[index], *axes)

    def to(self, *where: Any) -> "LazyMasks":
        return LazyMasks(*(x.to(*where) for x in (self.grids, self.rows, self.columns)))

    def probabilities(self) -> Tensor:
        """(N, H, W)."""
        with in_float32(self.grids):
            return self.rows @ (self.grids @ self.columns.transpose(-1, -2))

    def in_chunks(self) -> Iterator[Tensor]:
        """`probabilities`, one at a time."""
        if torch.jit.is_tracing():  # A graph has no loop; and an empty mask makes it never empty.
            blank = self.grids.new_zeros(1, self.rows.shape[-2], self.columns.shape[-2])
            yield torch.cat([self.probabilities(), blank])
            return
        everywhere = torch.ones_like(self.grids, dtype=torch.bool)
        for (top, left), pixels in self._windows(everywhere):
            bottom, right = (x.shape[-2] for x in (self.rows, self.columns))
            margins = (left, right - left - pixels.shape[1], top, bottom - top - pixels.shape[0])
            yield (F.pad(pixels, margins) if any(margins) else pixels)[None]

    def tensor(self) -> Tensor:
        """(N, H, W) booleans."""
        shape = (self.grids.shape[0], self.rows.shape[-2], self.columns.shape[-2])
        if torch.jit.is_tracing():  # Flat, or OpenVINO reorders the masks there and back.
            flat = self.probabilities().reshape(shape[0], shape[1] * shape[2])
            return (flat > 0.5).reshape(shape)
        if self.grids.is_cpu:  # NumPy's zeros take no memory until they are written to.
            masks = torch.from_numpy(np.zeros(shape, bool))
        else:
            masks = self.grids.new_zeros(shape, dtype=torch.bool)
        for mask, crop in zip(masks, self.crops(), strict=True):
            mask[crop.window] = crop.pixels
        return masks

    def crops(self) -> Iterator[Crop]:
        """An output is a weighted mean of a few cells, so it passes 0.5 only if one does."""
        for corner, pixels in self._windows(self.grids > 0.5):
            yield Crop(*corner, pixels > 0.5)

    def _windows(self, cells: Tensor) -> Iterator[tuple[tuple[int, int], Tensor]]:
        """Each mask's top and left, and its probabilities, where they read the (N, h, w) cells."""
        flags = cells.view(torch.uint8)
        rows, columns = _Axis.of(self.rows, flags.amax(2)), _Axis.of(self.columns, flags.amax(1))
        for grid, down, across in zip(self.grids, rows, columns, strict=True):
            if len(down.cells) and len(across.cells):
                yield (down.first, across.first), down.resample(across.resample(grid.T).T)
            else:
                yield (0, 0), grid.new_zeros(0, 0)


class _Axis(NamedTuple):
    """The outputs from `first` on that can pass, each with the cells that it reads."""

    first: int
    cells: Tensor  # (outputs, taps)
    weights: Tensor  # (outputs, taps)

    @classmethod
    def of(cls, resampler: Tensor, passing: Tensor) -> Iterator["_Axis"]:
        """One for each mask, whose (N, cells) flags are `passing`."""
        reached = (passing[:, None].float() @ resampler.transpose(-1, -2))[:, 0] > 0
        firsts = reached.byte().argmax(1)
        ends = (reached.shape[1] - reached.flip(1).byte().argmax(1)) * reached.any(1)
        taps = min(_MOST_TAPS, resampler.shape[-1])
        shared = resampler.topk(taps) if resampler.dim() == 2 else None
        for mask, (first, end) in enumerate(torch.stack([firsts, ends], 1).tolist()):
            if shared is None:
                weights, cells = resampler[mask, first:end].topk(taps)
            else:
                weights, cells = shared.values[first:end], shared.indices[first:end]
            yield cls(first, cells, weights)

    def resample(self, lines: Tensor) -> Tensor:
        """(cells, X) -> (outputs, X)."""
        lines = lines.contiguous()
        return F.embedding_bag(self.cells, lines, per_sample_weights=self.weights, mode="sum")


def crops_of(masks: LazyMasks | Tensor) -> Iterator[Crop]:
    """On the CPU. A tensor is (N, H, W) booleans."""
    if isinstance(masks, LazyMasks):
        yield from (x._replace(pixels=x.pixels.cpu()) for x in masks.crops())
        return
    masks = masks.cpu().contiguous()
    for mask, rows in zip(masks.numpy(), masks.view(torch.uint8).amax(2).numpy(), strict=True):
        band = mask[rows.argmax() : len(rows) - rows[::-1].argmax()]
        left, _, width, height = cv2.boundingRect(band.view(np.uint8))
        yield Crop(int(rows.argmax()), left, torch.from_numpy(band[:height, left : left + width]))

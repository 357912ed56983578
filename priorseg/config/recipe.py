"""condinst_fast's recipe: size, zoom, window, batch, rate and epochs follow the data."""

import logging
import math
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import instantiate
from omegaconf import DictConfig

from priorseg.config.editing import LONGEST_ASPECT, is_unfitted, set_size
from priorseg.data import Dataset
from priorseg.data.windows import scale_to
from priorseg.errors import UserError

logger = logging.getLogger(__name__)
_STEP = 32


class _Sizes(NamedTuple):
    """The objects' are shares of the short side."""

    small: float  # nine in ten are larger, by the root of their area
    large: float  # nine in ten are smaller, by their longer side
    spread: float  # the standard deviation of the log of the size, within a class
    native: float  # the short side at which the usual image is not resized

    @classmethod
    def of(cls, dataset: Dataset) -> "_Sizes":
        rows = [
            (x["height"], x["width"], y["category_id"], *y["bbox"]) for x, y in dataset.objects()
        ]
        table = np.array(rows, float)
        scales, classes = scale_to(table[:, :2].T, 1, LONGEST_ASPECT), table[:, 2].astype(int)
        sides = (table[:, 5:] - table[:, 3:5]).clip(1) * scales[:, None]
        logs = np.log(sides).mean(1)
        means = np.bincount(classes, logs) / np.bincount(classes).clip(1)
        small, large = np.exp(np.percentile(logs, 10)), np.percentile(sides.max(1), 90)
        return cls(small, large, (logs - means[classes]).std(), np.median(1 / scales))


def fit_recipe(cfg: DictConfig, dataset: Dataset, processes: int) -> None:
    """Fills in what `cfg.train.recipe` leaves to the data, and the user has not set."""
    mapper = cfg.dataloader.train.mapper
    sizes = _Sizes.of(dataset)
    window: Any = next(iter(mapper.augmentations), {})
    if "zoom" not in window or not cfg.dataloader.test.mapper.augmentations:
        raise UserError(
            "The recipe needs a RandomWindow first in training, and a resize at test time. For "
            "other augmentations, set train.recipe=null and dataloader.train.mapper.memory=null."
        )
    size = _fit_views(cfg, sizes, window)
    instantiate(window)  # It refuses a wrong zoom before the images' memory reads that.
    _fit_steps(cfg, len(dataset.records), processes)
    logger.info(
        "The recipe: short side %d, at which most objects are %.0f to %.0f px; windows of %s px at "
        "zoom %s; %s epochs; batch %d; rate %g.",
        *(size, sizes.small * size, sizes.large * size, window.side, window.zoom),
        cfg.train.epochs or "your own count of",
        cfg.dataloader.train.total_batch_size * cfg.train.accumulation,
        cfg.optimizer.lr,
    )


def _fit_views(cfg: DictConfig, sizes: _Sizes, window: Any) -> int:
    """Returns the test-time size, which is near the top of the sizes that training zooms over.

    A class whose size varies much will also come smaller than it has been seen, so it gets a wider
    zoom, and with that a larger size.
    """
    recipe, resize = cfg.train.recipe, cfg.dataloader.test.mapper.augmentations[0]
    widest = np.interp(sizes.spread, recipe.spreads, recipe.zoom_ranges)
    headroom = math.sqrt(widest) / recipe.most_zoom  # from the usual zoom up to the test-time size
    if is_unfitted(resize, "short_edge_length"):
        usual = max(recipe.small_object / sizes.small, recipe.sizes[0])
        # Enlarging adds no detail, but an object under a cell is lost whatever its detail.
        useful = max(sizes.native, recipe.small_object / 2 / sizes.small)
        set_size(cfg, _rounded(np.clip(min(usual * headroom, useful), *recipe.sizes)))
    size = resize.short_edge_length
    if is_unfitted(window, "zoom"):
        window.zoom = [round(float(recipe.most_zoom / widest), 2), recipe.most_zoom]
    if is_unfitted(window, "side"):
        wanted = recipe.context * sizes.large * size / headroom
        window.side = _rounded(min(size, max(wanted, recipe.least_window)))
    return size


def _fit_steps(cfg: DictConfig, images: int, processes: int) -> None:
    train, loader = cfg.train, cfg.dataloader.train
    if is_unfitted(loader, "total_batch_size"):
        doublings = min(max(int(math.log2(images / train.recipe.few_images) / 2), 0), 2)
        loader.total_batch_size = train.unfitted.batch * 2**doublings * processes
    if is_unfitted(cfg.optimizer, "lr"):
        # Twice the rate does harm, so a larger batch earns only a little more.
        growth = np.clip(loader.total_batch_size * train.accumulation / train.unfitted.batch, 0, 2)
        cfg.optimizer.lr = round(train.unfitted.lr * math.sqrt(growth), 6)
    if is_unfitted(train, "max_iter") and train.epochs is None:
        train.epochs = max(train.recipe.epochs, math.ceil(train.recipe.fewest_windows / images))


def _rounded(pixels: float) -> int:
    return max(round(pixels / _STEP), 1) * _STEP

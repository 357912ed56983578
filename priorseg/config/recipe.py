"""condinst_fast's recipe: the input size, the window, the batch and the rate follow the data."""

import logging
import math

import numpy as np
from omegaconf import DictConfig

from priorseg.config.editing import is_unfitted, set_size
from priorseg.data import Dataset
from priorseg.data.windows import scale_to

logger = logging.getLogger(__name__)
_SMALL, _LARGE = 10, 90  # the percentiles of the objects' sizes that must be served
_STEP = 32


def fit_recipe(cfg: DictConfig, dataset: Dataset, processes: int) -> None:
    """Fills in what `cfg.train.recipe` leaves to the data, and the user has not set."""
    recipe, loader = cfg.train.recipe, cfg.dataloader.train
    resize, window = cfg.dataloader.test.mapper.augmentations[0], loader.mapper.augmentations[0]
    boxes = np.array([x["bbox"] for _, x in dataset.objects()])
    sides = boxes[:, 2:] - boxes[:, :2]
    images = np.array([(x["height"], x["width"]) for x, _ in dataset.objects()])
    # What each object's image is scaled by at a short side of 1.
    scales = scale_to(images.T, 1, 5 / 3)
    small = np.percentile(np.sqrt(sides.prod(1)) * scales, _SMALL)
    large = np.percentile(sides.max(1) * scales, _LARGE)

    if is_unfitted(resize, "short_edge_length"):
        # Enlarging adds no detail, but an object under a few cells is lost whatever its detail.
        native = max(np.median(1 / scales), recipe.small_object / 2 / small)
        size = np.clip(min(recipe.small_object / small, native), *recipe.sizes)
        set_size(cfg, _rounded(size))
    size = resize.short_edge_length
    if "side" in window and is_unfitted(window, "side"):
        window.side = _rounded(min(size, max(recipe.context * large * size, recipe.least_window)))
    if is_unfitted(loader, "total_batch_size"):
        doublings = max(int(math.log(len(dataset.records) / recipe.few_images, 4)), 0)
        loader.total_batch_size = cfg.train.unfitted.batch * 2 ** min(doublings, 2) * processes
    batch = loader.total_batch_size * cfg.train.accumulation
    if is_unfitted(cfg.optimizer, "lr"):
        # Twice the rate does harm, so a larger batch earns only a little more.
        growth = math.sqrt(np.clip(batch / cfg.train.unfitted.batch, 0, 2))
        cfg.optimizer.lr = round(cfg.train.unfitted.lr * growth, 6)
    if is_unfitted(cfg.train, "max_iter") and cfg.train.epochs is None:
        fewest = math.ceil(recipe.fewest_windows / len(dataset.records))
        cfg.train.epochs = max(recipe.epochs, fewest)
    logger.info(
        "The recipe: short side %d, where most objects are %.0f to %.0f px; windows of %s px; "
        "%s epochs; batch %d; rate %g.",
        *(size, small * size, large * size, window.get("side")),
        *(cfg.train.epochs or "your own count of", batch, cfg.optimizer.lr),
    )


def _rounded(pixels: float) -> int:
    return max(round(pixels / _STEP), 1) * _STEP

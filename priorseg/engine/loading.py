"""The training batches of a run."""

from collections.abc import Iterable, Iterator
from copy import copy
from pathlib import Path
from typing import Any

from detectron2.config import instantiate
from detectron2.utils.registry import locate
from omegaconf import DictConfig
from torch import nn

from priorseg.checkpoint import ModelCard
from priorseg.engine.prior_maps import with_cached_maps
from priorseg.ops.timing import Onset
from priorseg.priors import SODet


def training_batches(cfg: DictConfig, model: nn.Module, card: ModelCard) -> Iterable[Any]:
    loader = {name: instantiate(value) for name, value in cfg.dataloader.train.items()}
    if isinstance(model, SODet) and cfg.train.cache_maps:
        mapper, folder = instantiate(cfg.dataloader.test.mapper), Path(cfg.train.output_dir, "maps")
        settings = (card.architecture["first"], card.preprocessing)
        loader["dataset"] = with_cached_maps(loader["dataset"], model, mapper, folder, settings)
    build = loader.pop("_target_")
    build = locate(build) if isinstance(build, str) else build
    if not getattr(loader["mapper"], "mixing", None):
        return build(**loader)
    plain = copy(loader["mapper"])
    plain.mixing = []
    closing = Onset(cfg.train.closing_start, cfg.train.max_iter)
    return _until(closing, build(**loader), build(**loader | {"mapper": plain}))


def _until(onset: Onset, before: Iterable[Any], after: Iterable[Any]) -> Iterator[Any]:
    """A loader's workers cannot know the iteration, so each phase has a loader of its own."""
    batches = iter(before)
    while not onset.reached():
        yield next(batches)
    del batches
    yield from after

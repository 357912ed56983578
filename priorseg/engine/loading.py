"""The training batches of a run, from any iteration on."""

import gc
import signal
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import instantiate
from detectron2.data import build_detection_train_loader
from detectron2.structures import BitMasks, Instances
from detectron2.utils import comm
from detectron2.utils.registry import locate
from omegaconf import DictConfig
from torch import Tensor, nn
from torch.utils import data

from priorseg.checkpoint import ModelCard
from priorseg.data.dataset import Record
from priorseg.data.packed import PackedRecords
from priorseg.engine import seeds
from priorseg.engine.interrupts import STOP_SIGNALS
from priorseg.engine.prior_maps import with_cached_maps
from priorseg.ops.timing import Onset
from priorseg.priors import SODet

Batches = Generator[Any, None, None]


class Draw(NamedTuple):
    image: int
    place: tuple[int, int]  # the batch, and the slot in it over all ranks
    mixes: bool


def training_batches(
    cfg: DictConfig, model: nn.Module, card: ModelCard, first_iter: int = 0
) -> Batches:
    """Detectron2's loader cannot start partway, so one that can takes its arguments.

    Close the result, to end its workers.
    """
    loader = {name: instantiate(value) for name, value in cfg.dataloader.train.items()}
    if isinstance(model, SODet) and cfg.train.cache_maps:
        mapper, folder = instantiate(cfg.dataloader.test.mapper), Path(cfg.train.output_dir, "maps")
        settings = (card.architecture["first"], card.preprocessing)
        loader["dataset"] = with_cached_maps(loader["dataset"], model, mapper, folder, settings)
    build = loader.pop("_target_")
    build = locate(build) if isinstance(build, str) else build
    if build is not build_detection_train_loader:
        return _lazily(build(**loader))

    records, size = loader.pop("dataset"), loader.pop("total_batch_size")
    is_wide = [x["width"] > x["height"] for x in records]
    groups = is_wide if loader.pop("aspect_ratio_grouping", True) else [True] * len(records)
    own = size // comm.get_world_size()
    slots = range(own * comm.get_rank(), own * (comm.get_rank() + 1))
    if (sampler := loader.pop("sampler", None)) is not None:
        batches = _grouped(sampler, groups, own)
    else:
        batches = _grouped(_epochs(len(records), cfg.train.seed), groups, size)
        batches = (batch[slots.start : slots.stop] for batch in batches)
    closing = Onset(cfg.train.closing_start, cfg.train.max_iter).iteration * cfg.train.accumulation
    draws = (
        [Draw(x, (number, slot), number < closing) for x, slot in zip(batch, slots, strict=True)]
        for number, batch in islice(enumerate(batches), first_iter * cfg.train.accumulation, None)
    )
    samples = _Samples(PackedRecords(records), loader.pop("mapper"), cfg.train.seed)
    loader["collate_fn"] = loader.get("collate_fn") or _Batch
    loader.setdefault("pin_memory", str(cfg.train.device).startswith("cuda"))
    workers = data.DataLoader(samples, batch_sampler=draws, worker_init_fn=_settle_in, **loader)
    return _lazily(workers)


@dataclass
class _Batch:
    """Not a list, which the loader would pin by itself and miss the `Instances` in."""

    inputs: list[dict[str, Any]]

    def pin_memory(self) -> "_Batch":
        """From pinned memory, the copy to a GPU goes on while the host does."""

        def pinned(value: Any) -> Any:
            if isinstance(value, Instances):
                fields = {name: pinned(x) for name, x in value.get_fields().items()}
                return Instances(value.image_size, **fields)
            if isinstance(value, BitMasks):
                value.tensor = value.tensor.pin_memory()
            return value.pin_memory() if isinstance(value, Tensor) else value

        return _Batch([{key: pinned(value) for key, value in x.items()} for x in self.inputs])


class _Samples(data.Dataset[Any]):
    def __init__(self, records: Sequence[Record], mapper: Callable[..., Any], seed: int) -> None:
        self.records, self.seed = records, seed
        self.mapper, self.unmixed = mapper, copy(mapper)
        if getattr(mapper, "mixing", None):
            self.unmixed.mixing = []  # type: ignore[attr-defined]

    def __getitem__(self, draw: Draw) -> Any:
        seeds.seed_at(self.seed, seeds.SAMPLE, *draw.place)
        mapper, image = self.mapper if draw.mixes else self.unmixed, draw.image
        # In Detectron2, a mapper returns None to ask for another image.
        while (inputs := mapper(self.records[image])) is None:
            image = np.random.randint(len(self.records))
        return inputs


def _epochs(images: int, seed: int) -> Iterator[int]:
    generators = (np.random.default_rng([seed, seeds.ORDER, epoch]) for epoch in count())
    return chain.from_iterable(x.permutation(images).tolist() for x in generators)


def _grouped(images: Iterable[int], groups: list[bool], size: int) -> Iterator[list[int]]:
    """Wide images are batched with wide ones, which saves padding."""
    waiting: dict[bool, list[int]] = {}
    for image in map(int, images):
        waiting.setdefault(groups[image], []).append(image)
        if len(waiting[groups[image]]) == size:
            yield waiting.pop(groups[image])


def _lazily(loader: Iterable[Any]) -> Batches:
    batches = iter(loader)
    try:
        for batch in batches:
            yield batch.inputs if isinstance(batch, _Batch) else batch
    finally:
        # A traceback can keep the workers alive until exit, where only SIGTERM would be tried.
        getattr(batches, "_shutdown_workers", lambda: None)()


def _settle_in(_worker: int) -> None:
    # A signal goes to every process of a job, and it is the trainer that answers it.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    # The collector would write to, and so copy, all that the worker shares with its parent.
    gc.freeze()

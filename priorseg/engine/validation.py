"""Scoring a model as it trains: keeping the best, and stopping when it no longer improves."""

import logging
import math
from collections import defaultdict
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
import torch.distributed as dist
from detectron2.config import instantiate
from detectron2.engine import HookBase
from detectron2.evaluation import inference_on_dataset
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from omegaconf import DictConfig
from torch import nn
from torch.utils.data import DataLoader

from priorseg.checkpoint import ModelCard, write_model
from priorseg.checkpoint.storage import read_checkpoint
from priorseg.data import Dataset, Mapper, open_dataset
from priorseg.engine import seeds
from priorseg.engine.checkpoints import Checkpoints
from priorseg.engine.folder import BEST
from priorseg.engine.hooks import Logs
from priorseg.engine.interrupts import Interrupts
from priorseg.errors import UserError
from priorseg.evaluation import PROTOCOLS, COCOMetric, Scores, scores_for_json

logger = logging.getLogger(__name__)


class NoLongerImproving(BaseException):
    """Ends Detectron2's loop. It is not an Exception, which that would log as a failure."""


def validation_data(cfg: DictConfig) -> Dataset:
    source = cfg.dataloader.test.dataset
    return open_dataset(source.names, source.split, source.images, source.get("hold_out"))


class Scorer:
    """A config's test loader and evaluator."""

    def __init__(self, cfg: DictConfig) -> None:
        self.has_data = cfg.dataloader.test.dataset.names is not None
        self.evaluator = instantiate(cfg.dataloader.evaluator) if self.has_data else None
        self.loader = instantiate(cfg.dataloader.test) if self.has_data else None
        if isinstance(self.evaluator, COCOMetric) and isinstance(self.loader, DataLoader):
            self.loader.collate_fn = _with_lazy_masks

    def __call__(self, model: nn.Module) -> Scores:
        return inference_on_dataset(model, self.loader, self.evaluator) if self.has_data else {}


def _with_lazy_masks(batch: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [x | {"lazy_masks": True} for x in batch]


class ValidationLoss:
    """The training losses, averaged over the validation images as they are at test time."""

    def __init__(self, cfg: DictConfig) -> None:
        if cfg.dataloader.test.dataset.names is None:
            raise UserError("train.validation_loss needs validation data. Name it with --val.")
        dataset, mapper = validation_data(cfg), cfg.dataloader.test.mapper
        masks = cfg.dataloader.train.mapper.masks
        if masks and (places := dataset.without_masks()):
            raise UserError(f"train.validation_loss needs masks, and {places[0]} has none.")
        records = dataset.records_for(list(cfg.dataloader.classes.names), drop_others=True)
        # A loss counts its positives over all ranks, so each takes as many turns.
        ranks = comm.get_world_size()
        turns = range(comm.get_rank(), math.ceil(len(records) / ranks) * ranks, ranks)
        self.records = [records[x % len(records)] for x in turns]
        self.mapper = Mapper(
            is_train=True,
            augmentations=instantiate(mapper.augmentations),
            image_format=mapper.image_format,
            masks=masks,
        )

    @torch.no_grad()
    def __call__(self, model: nn.Module, iteration: int) -> dict[str, float]:
        was_training, values = model.training, defaultdict(list)
        for module in model.train().modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        seeds.seed_at(0)
        with EventStorage(iteration):  # An R-CNN logs as it goes.
            for record in self.records:
                for name, loss in model([self.mapper(record)]).items():
                    values[name].append(loss.item())
        model.train(was_training)
        shares = comm.all_gather(values)
        means = {name: fmean(x for share in shares for x in share[name]) for name in values}
        return means | {"total_loss": sum(means.values())}


class Validation(HookBase):
    """Runs every `train.eval_period` iterations and at the end, after the checkpoint."""

    def __init__(
        self, cfg: DictConfig, checkpoints: Checkpoints, interrupts: Interrupts, logs: Logs
    ) -> None:
        self.period, self.patience = cfg.train.eval_period, cfg.train.get("patience")
        self.checkpoints, self.interrupts, self.model = checkpoints, interrupts, checkpoints.model
        self.score, self.logs = Scorer(cfg), logs
        self.loss = ValidationLoss(cfg) if cfg.train.get("validation_loss") else None
        if self.patience and not self.score.has_data:
            raise UserError("train.patience needs validation data. Name it with --val.")
        self.file = checkpoints.folder / BEST
        self.latest: Scores = {}
        self.history: dict[int, float] = {}  # by the count of iterations
        self.best = -math.inf
        if self.file.exists():
            card = ModelCard.of_checkpoint(read_checkpoint(self.file), self.file)
            self.best = _headline(card.scores)

    def before_train(self) -> None:
        # A run may have been stopped between a checkpoint and its validation.
        if self.checkpoints.done:
            self.trainer.storage.iter = self.checkpoints.done - 1
            self.after_step()

    def after_step(self) -> None:
        done = self.checkpoints.done
        is_last = done == self.trainer.max_iter
        if not (is_last or (self.period > 0 and done % self.period == 0)):
            return
        self.trainer.report()
        with self.interrupts.between_steps():
            card = self._validate(done)
        if comm.is_main_process() and self.history[done] >= self.best:
            self.best = self.history[done]
            write_model(self.file, self.model.state_dict(), card)
        gives_up = not is_last and comm.all_gather(self._is_out_of_patience())[0]
        if is_last or gives_up:
            self.checkpoints.save_final(card)
        if gives_up:
            logger.info("Stopping early: %d validations brought no better score.", self.patience)
            raise NoLongerImproving

    def state_dict(self) -> dict[int, float]:
        return self.history

    def load_state_dict(self, state: dict[int, float]) -> None:
        self.history = state

    def _validate(self, done: int) -> ModelCard:
        if comm.get_world_size() > 1:
            # Each rank has its own batch statistics; the scores must be those of the saved ones.
            for buffer in self.model.buffers():
                dist.broadcast(buffer, src=0)
        self.latest = self.score(self.model)
        scores, logged = scores_for_json(self.latest), flatten_results_dict(self.latest)
        parts = [
            f"{PROTOCOLS.get(kind, kind)} AP {'n/a' if x['AP'] is None else format(x['AP'], '.1f')}"
            for kind, x in scores.items()
            if "AP" in x
        ]
        if self.loss is not None:
            logged |= flatten_results_dict({"validation": self.loss(self.model, done - 1)})
            parts.append(f"validation loss {logged['validation/total_loss']:.3f}")
        known = {name: x for name, x in logged.items() if not math.isnan(x)}
        self.trainer.storage.put_scalars(**known, smoothing_hint=False)
        self.logs.write()  # A writer sees only the latest of each value.
        if parts:
            logger.info("Iteration %d: %s", done, ", ".join(parts))
        self.history[done] = _headline(scores)
        threshold = getattr(self.score.evaluator, "threshold", None)
        return replace(self.checkpoints.card, scores=scores, threshold=threshold)

    def _is_out_of_patience(self) -> bool:
        scores = [x for _, x in sorted(self.history.items())]
        since_best = len(scores) - 1 - scores.index(max(scores))
        # A model that has yet to find anything has not stopped improving.
        return bool(self.patience) and max(scores) > 0 and since_best >= self.patience


def _headline(scores: dict[str, Any]) -> float:
    """Mask AP, or box AP for a detector. With nothing to go by, all tie and the latest wins."""
    return scores.get("segm", scores.get("bbox", {})).get("AP") or 0.0

"""Saving a run, and picking it up again."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from detectron2.engine import HookBase
from detectron2.utils import comm
from omegaconf import DictConfig, OmegaConf
from torch import nn

from priorseg.checkpoint import ModelCard, write_model
from priorseg.checkpoint.storage import read_checkpoint
from priorseg.checkpoint.weights import load_exactly
from priorseg.engine import folder as run_folder
from priorseg.engine.trainer import Trainer
from priorseg.errors import UserError
from priorseg.plain import to_plain

logger = logging.getLogger(__name__)
BATCH, SEED = "dataloader.train.total_batch_size", "train.seed"
# A resumed run is the same run only if these are.
_SETTINGS = ("model.min_score", BATCH, SEED, "train.max_iter", "train.accumulation", "optimizer.lr")
# These are what --size and --with change, and no weight would show that they were left out.
_PIPELINE = (
    "dataloader.train.mapper.shift",
    "dataloader.test.mapper.augmentations",
    "model.glrdn",
    "model.second.glrdn",
)


def settings_of(cfg: DictConfig) -> dict[str, Any]:
    settings = {key: OmegaConf.select(cfg, key) for key in _SETTINGS}
    return settings | {key: _text(OmegaConf.select(cfg, key)) for key in _PIPELINE}


def _text(node: Any) -> str:
    return json.dumps(to_plain(node), sort_keys=True, default=lambda x: type(x).__name__)


@dataclass
class Checkpoint:
    file: Path
    card: ModelCard
    first_iter: int  # to go on from
    settings: dict[str, Any]

    @classmethod
    def last_in(cls, folder: Path) -> "Checkpoint | None":
        if (file := run_folder.last_checkpoint(folder)) is None:
            return None
        content = read_checkpoint(file)
        if "trainer" not in content:
            raise UserError(f"{file} holds no trainer's state to resume. To fine-tune, use --init.")
        card = ModelCard.of_checkpoint(content, file)
        return cls(file, card, content["iteration"] + 1, content.get("settings", {}))

    def restore(self, model: nn.Module, trainer: Trainer, card: ModelCard, cfg: DictConfig) -> None:
        if self.card.classes != card.classes:
            raise UserError(
                f"{self.file} has other classes than the data. To fine-tune, use --init."
            )
        if self.first_iter > cfg.train.max_iter:
            raise UserError(
                f"{self.file} is at iteration {self.first_iter}, past this schedule's "
                f"{cfg.train.max_iter}. Resume with the run's own --epochs, or more."
            )
        content = read_checkpoint(self.file)
        load_exactly(model, content["model"], self.file)
        trainer.load_state_dict(content["trainer"])
        logger.info("Resuming after iteration %d, from %s.", self.first_iter, self.file)
        for key, value in settings_of(cfg).items():
            if (before := self.settings.get(key, value)) == value:
                continue
            if key in _PIPELINE and ("null" in (before, value) or "augmentations" in key):
                raise UserError(
                    f"{key} was {before}, and would now be {value}. Resume with the run's own "
                    "--with and --size, or from its config.yaml."
                )
            logger.warning("%s was %s, and is now %s.", key, before, value)


class Checkpoints(HookBase):
    """Every checkpoint is a model file, with the trainer's state beside the weights."""

    def __init__(self, model: nn.Module, card: ModelCard, cfg: DictConfig) -> None:
        self.model, self.card, self.folder = model, card, Path(cfg.train.output_dir)
        self.settings, self.period = settings_of(cfg), cfg.train.checkpointer.period
        self.most_kept = cfg.train.checkpointer.get("max_to_keep")

    def before_train(self) -> None:
        self.done = self.saved = self.trainer.start_iter  # counts of iterations

    def after_step(self) -> None:
        self.done = self.trainer.iter + 1
        if self.period > 0 and self.done % self.period == 0:
            self.save()
        if self.done == self.trainer.max_iter:
            self.save_final(self.card)

    def save(self) -> None:
        if self.saved == self.done:
            return
        self._write(f"model_{self.done - 1:07d}.pth", self.card)
        if comm.is_main_process() and self.most_kept:
            files = run_folder.numbered_checkpoints(self.folder)
            # Later ones than this are of a branch that the user went back from.
            for old in [x for x in files if x.name <= self.name][: -self.most_kept]:
                old.unlink()

    def save_final(self, card: ModelCard) -> None:
        self._write(run_folder.FINAL, card)

    def _write(self, name: str, card: ModelCard) -> None:
        self.trainer.report()
        state = self.model.state_dict()
        if not torch.stack([x.isfinite().all() for x in state.values()]).all():
            raise UserError(
                f"After iteration {self.done}, a weight is infinite or NaN, so nothing is saved. "
                "Lower optimizer.lr, and add --resume to go on from the last checkpoint."
            )
        if comm.is_main_process():
            extras = {"iteration": self.done - 1, "settings": self.settings}
            write_model(
                self.folder / name, state, card, trainer=self.trainer.state_dict(), **extras
            )
            run_folder.tag_last_checkpoint(self.folder / name)
        self.saved, self.name = self.done, name

"""What happens between steps: saving, validating, reporting."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch.distributed as dist
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.engine import HookBase, hooks
from detectron2.utils import comm
from torch import nn

from priorseg.checkpoint import ModelCard, write_model
from priorseg.checkpoint.storage import read_checkpoint
from priorseg.checkpoint.weights import load_exactly
from priorseg.console import progress
from priorseg.errors import UserError
from priorseg.evaluation import PROTOCOLS, Scores, scores_for_json

logger = logging.getLogger(__name__)


class Checkpointer(DetectionCheckpointer):
    """Every checkpoint is a model file, with the trainer's state beside the weights."""

    def __init__(self, model: nn.Module, folder: Path, card: ModelCard, trainer: Any) -> None:
        super().__init__(model, str(folder))
        self.folder, self.card, self.trainer = folder, card, trainer

    def save(self, name: str, **extras: Any) -> None:
        file = self.folder / f"{name}.pth"
        write_model(
            file, self.model.state_dict(), self.card, trainer=self.trainer.state_dict(), **extras
        )
        self.tag_last_checkpoint(file.name)

    def resume(self) -> int:
        """Returns the iteration to go on from."""
        file = self.get_checkpoint_file()
        content = read_checkpoint(file)
        classes = ModelCard.of_checkpoint(content, file).classes
        if classes != self.card.classes:
            raise UserError(f"{file} has other classes than the data. To fine-tune it, use --init.")
        load_exactly(self.model, content["model"], file)
        self.trainer.load_state_dict(content["trainer"])
        logger.info("Resuming after iteration %d, from %s.", content["iteration"] + 1, file)
        return content["iteration"] + 1


class Validation(hooks.EvalHook):
    """Scores the model every `period` iterations and at the end, and keeps the best one."""

    def __init__(
        self,
        period: int,
        score: Callable[[], Scores],
        model: nn.Module,
        folder: Path,
        card: ModelCard,
    ) -> None:
        super().__init__(period, self._validate)
        self.score, self.model, self.card = score, model, card
        self.file = folder / "model_best.pth"
        self.latest: Scores = {}
        self.best = -math.inf
        if self.file.exists():
            self.best = _headline(
                ModelCard.of_checkpoint(read_checkpoint(self.file), self.file).scores
            )

    def _validate(self) -> Scores:
        if comm.get_world_size() > 1:
            # Each rank has its own batch statistics; the scores must be those of the saved ones.
            for buffer in self.model.buffers():
                dist.broadcast(buffer, src=0)
        self.latest = self.score()
        if comm.is_main_process():
            scores = scores_for_json(self.latest)
            if scores:
                summary = ", ".join(
                    f"{PROTOCOLS.get(kind, kind)} AP {x['AP']:.1f}"
                    for kind, x in self.latest.items()
                )
                logger.info(
                    "Iteration %d: %s", min(self.trainer.iter + 1, self.trainer.max_iter), summary
                )
            if _headline(scores) >= self.best:
                self.best = _headline(scores)
                write_model(self.file, self.model.state_dict(), replace(self.card, scores=scores))
        return self.latest


def _headline(scores: dict[str, Any]) -> float:
    """Mask AP, or box AP for a detector. With nothing to go by, all tie and the latest wins."""
    return scores.get("segm", scores.get("bbox", {})).get("AP") or 0.0


class ProgressBar(HookBase):
    def before_train(self) -> None:
        self.bar = progress(
            description="Training", total=self.trainer.max_iter, initial=self.trainer.start_iter
        )

    def after_step(self) -> None:
        if history := self.trainer.storage.histories().get("total_loss"):
            self.bar.set_postfix(loss=f"{history.median(20):.3f}", refresh=False)
        self.bar.update()

    def after_train(self) -> None:
        self.bar.close()

"""From a config to a finished run folder."""

import logging
import secrets
import time
from contextlib import closing, suppress
from copy import deepcopy
from pathlib import Path

from detectron2.config import LazyConfig, instantiate
from detectron2.engine import hooks
from detectron2.engine.defaults import create_ddp_model
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from omegaconf import DictConfig
from torch import nn

from priorseg.bridge.yacs import write_yacs_file
from priorseg.checkpoint import ModelCard
from priorseg.checkpoint.storage import local_file, read_checkpoint
from priorseg.checkpoint.weights import initialize
from priorseg.config.editing import is_unfitted
from priorseg.config.fitting import fit_detection_cap, fit_to_data, model_card
from priorseg.config.trained import adopt_start, trained_model
from priorseg.console import logging_to
from priorseg.data.sources import forget_read_data, reading_once
from priorseg.engine.averaging import MovingAverage
from priorseg.engine.checkpoints import BATCH, SEED, Checkpoint, Checkpoints
from priorseg.engine.curves import plot_curves
from priorseg.engine.folder import claimed, last_checkpoint, refuse_to_overwrite
from priorseg.engine.hooks import Logs, ProgressBar
from priorseg.engine.interrupts import Interrupts
from priorseg.engine.loading import Batches, training_batches
from priorseg.engine.processes import process_group
from priorseg.engine.trainer import Trainer
from priorseg.engine.validation import NoLongerImproving, Scorer, Validation, validation_data
from priorseg.errors import UserError
from priorseg.evaluation import Scores
from priorseg.files import replaced_atomically, write_text
from priorseg.modeling.compiling import compile_for_training
from priorseg.plain import literal
from priorseg.priors import SODet
from priorseg.runtime import Runtime

logger = logging.getLogger(__name__)


def train(cfg: DictConfig, resume: bool = False) -> Scores:
    """Train into `cfg.train.output_dir`, and return the final model's validation scores.

    A SODet whose `first.path` is not set has its step 1 trained first, in the folder step1/.
    """
    cfg = deepcopy(cfg)
    folder = Path(cfg.train.output_dir).absolute()
    cfg.train.output_dir = literal(folder)
    with process_group(cfg.train.device), reading_once():
        refuse_to_overwrite(folder, resume)
        runtime = _runtime(cfg)
        _fit(cfg, Checkpoint.last_in(folder) or Checkpoint.last_in(folder / "step1"), runtime)
        with claimed(folder):
            _list_held_out(cfg, folder)
            if "second" in cfg.model and cfg.model.first.path is None:
                _train_step_one(cfg, folder / "step1", runtime)
            return _train_fitted(cfg, folder, runtime)


def evaluate(cfg: DictConfig) -> Scores:
    """Score the weights of `cfg.train.init_checkpoint`, which must be the whole model's."""
    cfg = deepcopy(cfg)
    if cfg.dataloader.test.dataset.names is None:
        raise UserError("Set dataloader.test.dataset.names to evaluate.")
    with process_group(cfg.train.device), reading_once():
        fit_detection_cap(cfg, validation_data(cfg).most_objects())
        runtime = Runtime(cfg.train.device, cfg.train.precision.replace("auto", "float32"))
        model = trained_model(cfg)[0].to(runtime.device)
        with runtime.autocast():
            return Scorer(cfg)(model)


def _runtime(cfg: DictConfig) -> Runtime:
    amp_turned_off = not is_unfitted(cfg.train.amp, "enabled") and not cfg.train.amp.enabled
    return Runtime(cfg.train.device, "float32" if amp_turned_off else cfg.train.precision)


def _fit(cfg: DictConfig, earlier: Checkpoint | None, runtime: Runtime) -> None:
    """What the user left open stays as it was in `earlier`, on any count of processes."""
    settings = {} if earlier is None else earlier.settings
    if cfg.train.seed is None or cfg.train.seed < 0:
        cfg.train.seed = settings.get(SEED, comm.all_gather(secrets.randbits(31))[0])
    if BATCH in settings and is_unfitted(cfg.dataloader.train, "total_batch_size"):
        cfg.dataloader.train.total_batch_size = settings[BATCH]
    dataset = fit_to_data(cfg, None if earlier is None else earlier.card)
    logger.info(
        "Training on %d images (%s): %d iterations of %d, on %s.",
        len(dataset.records),
        ", ".join(dataset.classes[:8]) + (", ..." if len(dataset.classes) > 8 else ""),
        cfg.train.max_iter,
        cfg.dataloader.train.total_batch_size * cfg.train.accumulation,
        runtime,
    )
    if cfg.dataloader.test.dataset.names is None:
        logger.warning("With no validation data (--val), the best model is the last one.")


def _list_held_out(cfg: DictConfig, folder: Path) -> None:
    if cfg.dataloader.test.dataset.get("hold_out") and comm.is_main_process():
        names = [f"{x['file_name']}\n" for x in validation_data(cfg).records]
        write_text(folder / "held_out.txt", "".join(names))


def _train_step_one(cfg: DictConfig, folder: Path, runtime: Runtime) -> None:
    step_one = deepcopy(cfg)
    step_one.model, step_one.train.output_dir = step_one.model.second, literal(folder)
    # Once step 2 has a checkpoint, step 1 must not change under it.
    if last_checkpoint(folder.parent) is None:
        logger.info("SODet, step 1 of 2.")
        _train_fitted(step_one, folder, runtime)
    logger.info("SODet, step 2 of 2.")
    cfg.model.first.path = literal(folder)


def _connect_step_one(cfg: DictConfig) -> None:
    file = local_file(cfg.model.first.path).absolute()
    card = ModelCard.of_checkpoint(read_checkpoint(file), file)
    cfg.model.first.path = literal(file)
    cfg.model.swap_channels = (
        card.preprocessing["image_format"] != cfg.dataloader.test.mapper.image_format
    )
    logger.info("The maps come from %s.", file)


def _train_fitted(cfg: DictConfig, folder: Path, runtime: Runtime) -> Scores:
    began, start, earlier = time.monotonic(), adopt_start(cfg), Checkpoint.last_in(folder)
    if "second" in cfg.model:
        _connect_step_one(cfg)
    with logging_to(folder):
        seed_all_rng(cfg.train.seed)
        card, model = model_card(cfg), instantiate(cfg.model)
        if start is not None:
            trained = model.second if isinstance(model, SODet) else model
            initialize(trained, start.state, cfg.train.init_checkpoint, card.classes, start.classes)
        model.to(runtime.device)
        if cfg.train.get("compile"):
            compile_for_training(model, card.sizes()[0])
        first_iter = 0 if earlier is None else earlier.first_iter
        with closing(training_batches(cfg, model, card, first_iter)) as batches:
            scores = _optimize(cfg, model, _trainer(cfg, model, batches, runtime), card, earlier)
        if comm.is_main_process():
            plot_curves(folder)
        comm.synchronize()
        logger.info("Trained in %.0f s; the run is in %s.", time.monotonic() - began, folder)
    return scores


def _optimize(
    cfg: DictConfig, model: nn.Module, trainer: Trainer, card: ModelCard, earlier: Checkpoint | None
) -> Scores:
    folder, first_iter = Path(cfg.train.output_dir), 0 if earlier is None else earlier.first_iter
    averaging = MovingAverage(model, cfg.train.ema_decay) if cfg.train.ema_decay else None
    checkpoints = Checkpoints(model if averaging is None else averaging.average, card, cfg)
    interrupts = Interrupts(checkpoints)
    logs = Logs(folder, first_iter, cfg.train.max_iter, cfg.train.log_period)
    validation = Validation(cfg, checkpoints, interrupts, logs)
    forget_read_data()
    schedule = hooks.LRScheduler(scheduler=instantiate(cfg.lr_multiplier))
    trainer.register_hooks([averaging, hooks.IterationTimer(), schedule, ProgressBar()])
    trainer.register_hooks([checkpoints, interrupts, validation, logs])
    if earlier is not None:
        earlier.restore(checkpoints.model, trainer, card, cfg)
    if comm.is_main_process():
        with replaced_atomically(folder / "config.yaml") as scratch:
            LazyConfig.save(cfg, str(scratch))
        write_yacs_file(folder, card, cfg.train.device)
    with interrupts.listening(), suppress(NoLongerImproving):
        trainer.train(first_iter, cfg.train.max_iter)
    return validation.latest


def _trainer(cfg: DictConfig, model: nn.Module, batches: Batches, runtime: Runtime) -> Trainer:
    optimizer = deepcopy(cfg.optimizer)
    optimizer.params.model = model
    on_cpu = {"device_ids": None} if runtime.device.type == "cpu" else {}
    return Trainer(
        model=create_ddp_model(model, **cfg.train.ddp, **on_cpu),
        data_loader=batches,
        optimizer=instantiate(optimizer),
        runtime=runtime,
        accumulation=cfg.train.accumulation,
        clip_norm=cfg.train.clip_norm,
        seed=cfg.train.seed,
    )

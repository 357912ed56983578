"""From a config to a finished run folder."""

import logging
import time
from copy import deepcopy
from pathlib import Path

from detectron2.config import LazyConfig, instantiate
from detectron2.engine import default_writers, hooks
from detectron2.engine.defaults import create_ddp_model
from detectron2.evaluation import inference_on_dataset
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from omegaconf import DictConfig
from torch import nn

from priorseg.checkpoint import ModelCard
from priorseg.checkpoint.model_file import CARD_KEY
from priorseg.checkpoint.starts import Start, read_start
from priorseg.checkpoint.storage import local_file, read_checkpoint
from priorseg.checkpoint.trusted import build
from priorseg.checkpoint.weights import initialize, load_exactly
from priorseg.config.editing import get_conventions, set_classes, set_conventions
from priorseg.config.fitting import fit_to_data, is_unfitted, model_card
from priorseg.console import logging_to
from priorseg.engine.averaging import MovingAverage
from priorseg.engine.curves import plot_curves
from priorseg.engine.hooks import Checkpointer, ProgressBar, Validation
from priorseg.engine.loading import training_batches
from priorseg.engine.trainer import Trainer
from priorseg.errors import UserError
from priorseg.evaluation import Scores
from priorseg.plain import literal
from priorseg.priors import SODet
from priorseg.runtime import Runtime

logger = logging.getLogger(__name__)
_LAST_CHECKPOINT = "last_checkpoint"


def train(cfg: DictConfig, resume: bool = False) -> Scores:
    """Train into `cfg.train.output_dir`, and return the final model's validation scores.

    A SODet whose `first.path` is not set has its step 1 trained first, in the folder step1/.
    """
    cfg = deepcopy(cfg)
    folder = Path(cfg.train.output_dir).absolute()
    cfg.train.output_dir = literal(folder)
    _refuse_to_overwrite(folder, resume)
    runtime = _runtime(cfg)
    dataset = fit_to_data(cfg)
    if "second" in cfg.model and cfg.model.first.path is None:
        _train_step_one(cfg, folder / "step1", resume)
    start = _read_start(cfg)
    if "second" in cfg.model:
        _connect_step_one(cfg)

    logger.info(
        "Training on %d images (%s): %d iterations of %d, on %s.",
        len(dataset.records),
        ", ".join(dataset.classes[:8]) + (", ..." if len(dataset.classes) > 8 else ""),
        cfg.train.max_iter,
        cfg.dataloader.train.total_batch_size * cfg.train.accumulation,
        runtime,
    )
    if cfg.dataloader.test.dataset.names is None:
        logger.warning("There is no validation data (--val), so the best model is the last one.")
    began = time.monotonic()
    with logging_to(folder):
        scores = _optimize(cfg, folder, runtime, start, resume)
        logger.info("Trained in %.0f s; the run is in %s.", time.monotonic() - began, folder)
    return scores


def evaluate(cfg: DictConfig) -> Scores:
    """Score the weights of `cfg.train.init_checkpoint`, which must be the whole model's."""
    cfg = deepcopy(cfg)
    source = cfg.train.init_checkpoint
    if not source or cfg.dataloader.test.dataset.names is None:
        raise UserError("Set train.init_checkpoint and dataloader.test.dataset.names to evaluate.")
    content = read_checkpoint(source)
    start, state = _read_start(cfg), content["model"]
    if start is not None and CARD_KEY not in content:
        state = start.state
        if start.classes and cfg.dataloader.classes.names is None:
            set_classes(cfg, start.classes)
    else:
        card = ModelCard.of_checkpoint(content, source)
        set_classes(cfg, card.classes, card.category_ids)
        if "second" in cfg.model and "first" in card.architecture:
            cfg.model.first = build(card.architecture["first"])
            cfg.model.swap_channels = bool(card.architecture.get("swap_channels"))
    model = instantiate(cfg.model)
    load_exactly(model, state, source)
    runtime = Runtime(cfg.train.device, cfg.train.precision.replace("auto", "float32"))
    with runtime.autocast():
        return _score(cfg, model.to(runtime.device))


def _runtime(cfg: DictConfig) -> Runtime:
    amp_turned_off = not is_unfitted(cfg.train.amp, "enabled") and not cfg.train.amp.enabled
    return Runtime(cfg.train.device, "float32" if amp_turned_off else cfg.train.precision)


def _refuse_to_overwrite(folder: Path, resume: bool) -> None:
    models = [*folder.glob("model_*.pth"), *folder.glob("step1/model_*.pth")]
    foreign_config = (folder / "config.yaml").exists() and not (folder / "log.txt").exists()
    has_checkpoint = (folder / _LAST_CHECKPOINT).exists()
    cannot_go_on = (folder / "model_final.pth").exists() and not has_checkpoint
    # Every rank looks before any of them writes.
    comm.synchronize()
    if cannot_go_on or (foreign_config and not models):
        raise UserError(
            f"{folder} holds files that training would overwrite. Choose another folder."
        )
    if not resume and (models or has_checkpoint):
        raise UserError(f"{folder} already holds a run. Add --resume, or choose another folder.")


def _train_step_one(cfg: DictConfig, folder: Path, resume: bool) -> None:
    step_one = deepcopy(cfg)
    step_one.model, step_one.train.output_dir = step_one.model.second, literal(folder)
    logger.info("SODet, step 1 of 2.")
    # Once step 2 has a checkpoint, step 1 must not change under it.
    if not (folder.parent / _LAST_CHECKPOINT).exists():
        train(step_one, resume)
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


def _read_start(cfg: DictConfig) -> Start | None:
    """Also gives `cfg` the preprocessing that the weights were trained with, if it is known."""
    if not cfg.train.init_checkpoint:
        return None
    start = read_start(cfg.train.init_checkpoint, "second" if "second" in cfg.model else "first")
    if start.conventions is not None and start.conventions != get_conventions(cfg):
        logger.info("Taking the weights' preprocessing: %s.", start.conventions)
        set_conventions(cfg, start.conventions)
    return start


def _score(cfg: DictConfig, model: nn.Module) -> Scores:
    if cfg.dataloader.test.dataset.names is None:
        return {}
    return inference_on_dataset(
        model, instantiate(cfg.dataloader.test), instantiate(cfg.dataloader.evaluator)
    )


def _optimize(
    cfg: DictConfig, folder: Path, runtime: Runtime, start: Start | None, resume: bool
) -> Scores:
    if cfg.dataloader.test.dataset.names is not None:
        instantiate(cfg.dataloader.evaluator)  # Bad validation data stops the run before it starts.
    seed = cfg.train.seed
    seed_all_rng(None if seed is None or seed < 0 else seed + comm.get_rank())
    card, model = model_card(cfg), instantiate(cfg.model)
    if start is not None:
        trained = model.second if isinstance(model, SODet) else model
        initialize(trained, start.state, cfg.train.init_checkpoint, card.classes, start.classes)
    model.to(runtime.device)
    trainer = _trainer(cfg, model, runtime, card)
    averaging = MovingAverage(model, cfg.train.ema_decay) if cfg.train.ema_decay else None
    kept = model if averaging is None else averaging.average

    checkpointer = Checkpointer(kept, folder, card, trainer)
    validation = Validation(cfg.train.eval_period, lambda: _score(cfg, kept), kept, folder, card)
    resuming = resume and checkpointer.has_checkpoint()
    main = comm.is_main_process()
    if main and not resuming:
        (folder / "metrics.json").unlink(missing_ok=True)
    writers = default_writers(str(folder), cfg.train.max_iter) if main else []
    trainer.register_hooks(
        [
            averaging,
            hooks.IterationTimer(),
            hooks.LRScheduler(scheduler=instantiate(cfg.lr_multiplier)),
            hooks.PeriodicCheckpointer(checkpointer, **cfg.train.checkpointer) if main else None,
            ProgressBar(),
            validation,
            hooks.PeriodicWriter(writers, cfg.train.log_period) if main else None,
        ]
    )
    first_iter = checkpointer.resume() if resuming else 0
    if main:
        LazyConfig.save(cfg, str(folder / "config.yaml"))
    try:
        trainer.train(first_iter, cfg.train.max_iter)
    except FloatingPointError as error:
        raise UserError(
            f"{error}\nLower optimizer.lr, or train with --precision float32."
        ) from error
    if main:
        plot_curves(folder)
    comm.synchronize()
    return validation.latest


def _trainer(cfg: DictConfig, model: nn.Module, runtime: Runtime, card: ModelCard) -> Trainer:
    optimizer = deepcopy(cfg.optimizer)
    optimizer.params.model = model
    on_cpu = {"device_ids": None} if runtime.device.type == "cpu" else {}
    return Trainer(
        model=create_ddp_model(model, **cfg.train.ddp, **on_cpu),
        data_loader=training_batches(cfg, model, card),
        optimizer=instantiate(optimizer),
        runtime=runtime,
        accumulation=cfg.train.accumulation,
        clip_norm=cfg.train.clip_norm,
    )

"""Filling in what a config leaves to the data: the split, the classes, the cap, the schedule."""

import logging
import math
from typing import Any

from detectron2.utils import comm
from omegaconf import DictConfig

from priorseg.checkpoint import ModelCard
from priorseg.checkpoint.storage import read_checkpoint
from priorseg.config.editing import (
    get_detection_cap,
    is_unfitted,
    set_classes,
    set_detection_cap,
    set_hold_out,
)
from priorseg.config.recipe import fit_recipe
from priorseg.data import Dataset, has_split, holdout, open_dataset
from priorseg.data.checks import check_splits
from priorseg.data.sources import HoldOut, read_split
from priorseg.errors import UserError
from priorseg.limits import USUAL_CAP, cap_for
from priorseg.plain import to_plain

logger = logging.getLogger(__name__)
# With no `train.epochs`: enough epochs for this many steps, within these bounds.
_USUAL_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 2000, 12, 100
_VALIDATIONS = 5


def fit_to_data(cfg: DictConfig, earlier: ModelCard | None = None) -> Dataset:
    """Checks the data, and returns the part of it that is trained on.

    Args:
        earlier: of the checkpoint that is resumed, whose split must stay as it is.
    """
    _check_options(cfg.train)
    train, test = cfg.dataloader.train.dataset, cfg.dataloader.test.dataset
    if test.get("hold_out"):  # A run's own config: the split is made afresh.
        test.names = None
        set_hold_out(cfg, None)
    hold_out = _hold_out(cfg)
    if earlier is not None:
        if earlier.held_out and not hold_out:
            raise UserError("This run validates on held-out images. Resume it as it was begun.")
        hold_out = earlier.held_out
    splits = {"train": read_split(train.names, train.split, train.images)}
    if test.names is not None and not hold_out:
        splits["val"] = read_split(test.names, test.split, test.images)
    _check(splits, needs_masks=cfg.dataloader.train.mapper.masks is not None)
    dataset = _split_off(cfg, splits["train"], hold_out) if hold_out else splits["train"]

    classes = to_plain(cfg.dataloader.classes)
    if classes["names"] is None:
        set_classes(cfg, dataset.classes, dataset.category_ids)
    else:
        set_classes(cfg, classes["names"], classes["ids"])
    fit_detection_cap(cfg, max(x.most_objects() for x in splits.values()))
    if cfg.train.get("recipe"):
        fit_recipe(cfg, dataset, comm.get_world_size())
    _fit_schedule(cfg, len(dataset.records))
    return dataset


def fit_detection_cap(cfg: DictConfig, most_objects: int) -> None:
    """A cap that the user set, on the metric or else on the model, stands."""
    cap = cfg.dataloader.evaluator.get("max_detections") or get_detection_cap(cfg)
    if cap == USUAL_CAP and not cfg.dataloader.evaluator.get("max_detections"):
        cap = cap_for(most_objects)
        if cap > USUAL_CAP:
            logger.info("An image has %d objects, so up to %d are detected.", most_objects, cap)
    set_detection_cap(cfg, cap)


def _check_options(train: DictConfig) -> None:
    for key in ("closing_start", "ema_decay", "hold_out"):
        if not 0 <= (train.get(key) or 0) <= 1:
            raise UserError(f"train.{key} is {train[key]}, but must be a share from 0 to 1.")
    patience = train.get("patience")
    if patience is not None and not (isinstance(patience, int) and patience > 0):
        raise UserError(f"train.patience is {patience}, but must be a count of validations.")


def _hold_out(cfg: DictConfig) -> HoldOut | None:
    train, test = cfg.dataloader.train.dataset, cfg.dataloader.test.dataset
    share = cfg.train.get("hold_out")
    if not share or test.names not in (None, train.names) or has_split(train.names, "val"):
        return None
    return {"share": share, "seed": cfg.train.seed}


def _check(splits: dict[str, Dataset], needs_masks: bool) -> None:
    findings = check_splits(splits)
    findings.problems += [
        f"{place}: it has a box but no mask. Add it, or train a detector such as fcos_r50."
        for place in (splits["train"].without_masks() if needs_masks else ())
    ]
    findings.refuse_problems()
    if not any(splits["train"].objects()):
        raise UserError(f"{splits['train'].name} has no annotated object to learn from.")
    for note in findings.notes():
        logger.warning("%s", note)


def _split_off(cfg: DictConfig, dataset: Dataset, hold_out: HoldOut) -> Dataset:
    parts = holdout.hold_out(dataset, hold_out["share"], hold_out["seed"])
    held = holdout.fingerprints(parts["val"])
    if not set(held) <= set(hold_out.get("images", held)):
        raise UserError(
            f"The images of {dataset.name} have changed since the run began, and so would the part "
            "that is held out. Start a new run from this one, with --init."
        )
    if not parts["val"].records:
        logger.warning("There is no validation data, and too few images to hold any out.")
        cfg.dataloader.test.dataset.names = None
        return dataset
    logger.info(
        "There is no validation split, so %d of the %d images are held out, by seed %d "
        "(train.hold_out=0 trains on all).",
        len(parts["val"].records),
        len(dataset.records),
        hold_out["seed"],
    )
    set_hold_out(cfg, hold_out)
    return parts["train"]


def _fit_schedule(cfg: DictConfig, images: int) -> None:
    train, loader = cfg.train, cfg.dataloader.train
    if is_unfitted(loader, "total_batch_size"):
        loader.total_batch_size = train.unfitted.batch * comm.get_world_size()
    batch = loader.total_batch_size
    if batch < 1 or batch % comm.get_world_size() or train.accumulation < 1:
        raise UserError(
            f"The batch ({batch}) must be a positive multiple of the count of processes "
            f"({comm.get_world_size()}), and train.accumulation ({train.accumulation}) at least 1."
        )
    steps_an_epoch = images / (batch * train.accumulation)
    if is_unfitted(train, "max_iter"):
        if train.epochs is None:
            train.epochs = min(
                max(math.ceil(_USUAL_STEPS / steps_an_epoch), _FEWEST_EPOCHS), _MOST_EPOCHS
            )
        train.max_iter = math.ceil(train.epochs * steps_an_epoch)
    if train.max_iter < 1:
        raise UserError("The schedule is empty: train.epochs and train.max_iter must be above 0.")
    period = max(math.ceil(train.max_iter / _VALIDATIONS), math.ceil(steps_an_epoch))
    if is_unfitted(train, "eval_period"):
        # Patience is counted in validations, so with it there is one every epoch.
        train.eval_period = math.ceil(steps_an_epoch) if train.get("patience") else period
    if is_unfitted(train.checkpointer, "period"):
        train.checkpointer.period = min(period, train.unfitted.period)


def preprocessing_of(cfg: DictConfig) -> dict[str, Any]:
    mapper = to_plain(cfg.dataloader.test.mapper)
    return {key: mapper[key] for key in ("image_format", "augmentations")}


def model_card(cfg: DictConfig) -> ModelCard:
    """What a model file records of a fitted config. SODet's step 1 is described in full."""
    architecture, classes = to_plain(cfg.model), to_plain(cfg.dataloader.classes)
    if path := architecture.get("first", {}).get("path"):
        architecture["first"] = ModelCard.of_checkpoint(read_checkpoint(path), path).architecture
    preprocessing = preprocessing_of(cfg)
    source, held_out = cfg.dataloader.train.dataset, None
    if source.get("hold_out"):
        images = holdout.fingerprints(
            open_dataset(source.names, "val", source.images, source.hold_out)
        )
        held_out = to_plain(source.hold_out) | {"images": images}
    return ModelCard(
        architecture, classes["names"], classes["ids"], preprocessing, held_out=held_out
    )

"""Filling in what a config leaves to the data: the classes, and the schedule in iterations."""

import math

from detectron2.utils import comm
from omegaconf import DictConfig, OmegaConf

from priorseg.checkpoint import ModelCard
from priorseg.checkpoint.storage import read_checkpoint
from priorseg.config.editing import set_classes
from priorseg.data import Dataset, open_dataset
from priorseg.errors import UserError
from priorseg.plain import to_plain

# With no `train.epochs`: enough epochs for this many steps, within these bounds.
_USUAL_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 2000, 12, 100
_VALIDATIONS = 5


def is_unfitted(node: DictConfig, key: str) -> bool:
    """Whether `key` still refers to `train.unfitted`, that is, the user has not set it."""
    return "unfitted." in str(OmegaConf.to_container(node)[key])  # type: ignore[index,call-overload]


def fit_to_data(cfg: DictConfig) -> Dataset:
    """Returns the training data."""
    source = cfg.dataloader.train.dataset
    dataset = open_dataset(source.names, source.split, source.images)
    if not any(not x["iscrowd"] for record in dataset.records for x in record["annotations"]):
        raise UserError(f"{dataset.name} has no annotated object to learn from.")
    if cfg.dataloader.train.mapper.masks is not None:
        dataset.require_masks()
    classes = to_plain(cfg.dataloader.classes)
    if classes["names"] is None:
        set_classes(cfg, dataset.classes, dataset.category_ids)
    else:
        set_classes(cfg, classes["names"], classes["ids"])
    _fit_schedule(cfg, len(dataset.records))
    return dataset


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
    for key in ("closing_start", "ema_decay"):
        if not 0 <= (train[key] or 0) <= 1:
            raise UserError(f"train.{key} is {train[key]}, but must be a share from 0 to 1.")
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
        train.eval_period = period
    if is_unfitted(train.checkpointer, "period"):
        train.checkpointer.period = min(period, train.unfitted.period)


def model_card(cfg: DictConfig) -> ModelCard:
    """What a model file records of a fitted config. SODet's step 1 is described in full."""
    architecture, classes = to_plain(cfg.model), to_plain(cfg.dataloader.classes)
    if path := architecture.get("first", {}).get("path"):
        architecture["first"] = ModelCard.of_checkpoint(read_checkpoint(path), path).architecture
    mapper = to_plain(cfg.dataloader.test.mapper)
    preprocessing = {key: mapper[key] for key in ("image_format", "augmentations")}
    return ModelCard(architecture, classes["names"], classes["ids"], preprocessing)

"""A trained model from a config and a file of weights, as Detectron2's tools name them."""

import logging

from detectron2.config import instantiate
from omegaconf import DictConfig
from torch import nn

from priorseg.checkpoint import ModelCard
from priorseg.checkpoint.model_file import CARD_KEY
from priorseg.checkpoint.starts import Start, read_start
from priorseg.checkpoint.storage import read_checkpoint
from priorseg.checkpoint.trusted import build
from priorseg.checkpoint.weights import load_exactly
from priorseg.config.editing import get_conventions, get_timm_name, set_classes, set_conventions
from priorseg.errors import UserError

logger = logging.getLogger(__name__)


def adopt_start(cfg: DictConfig) -> Start | None:
    """Reads `train.init_checkpoint`, and gives `cfg` its preprocessing if that is known."""
    if not cfg.train.init_checkpoint:
        return None
    step = "second" if "second" in cfg.model else "first"
    start = read_start(cfg.train.init_checkpoint, step, get_timm_name(cfg))
    if start.conventions is not None and start.conventions != get_conventions(cfg):
        logger.info("Taking the weights' preprocessing: %s.", start.conventions)
        set_conventions(cfg, start.conventions)
    return start


def trained_model(cfg: DictConfig) -> tuple[nn.Module, ModelCard | None]:
    """With the weights of `train.init_checkpoint`, which must be the whole model's.

    `cfg` gets their classes and preprocessing. A checkpoint from elsewhere has no card.
    """
    source = cfg.train.init_checkpoint
    if not source:
        raise UserError("Set train.init_checkpoint to the trained weights.")
    content, start, card = read_checkpoint(source), adopt_start(cfg), None
    state = content["model"]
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
    return model.eval(), card

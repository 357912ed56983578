"""Making a model file of bare weights: Detectron2's, AdelaiDet's or YOLOX's."""

import logging
from collections.abc import Sequence
from pathlib import Path

from detectron2.config import instantiate
from omegaconf import DictConfig

from priorseg.checkpoint import write_model
from priorseg.checkpoint.adelaidet import is_adelaidet, looks_published
from priorseg.checkpoint.class_layers import count_classes
from priorseg.checkpoint.starts import COCO, Start, import_detector
from priorseg.checkpoint.storage import read_checkpoint
from priorseg.checkpoint.weights import load_exactly
from priorseg.config import apply_overrides, host
from priorseg.config.editing import family, get_conventions, set_classes, set_conventions
from priorseg.config.fitting import model_card
from priorseg.errors import UserError
from priorseg.plain import to_plain

logger = logging.getLogger(__name__)


def convert(
    checkpoint: str,
    cfg: DictConfig,
    out: Path,
    classes: Sequence[str] | None,
    overrides: Sequence[str] = (),
) -> None:
    """`overrides` come last, so they can correct what is assumed of the file."""
    if out.exists():
        raise UserError(f"{out} exists already. Name a new file with --out.")
    content = read_checkpoint(checkpoint)
    imported, adelaidet = import_detector(content), is_adelaidet(content["model"])
    if imported.conventions is not None:
        set_conventions(cfg, imported.conventions)
    if adelaidet:
        _take_adelaidet_recipe(cfg)
    _name_classes(cfg, imported, classes)
    apply_overrides(cfg, overrides)

    model, card = instantiate(cfg.model), model_card(cfg)
    load_exactly(model, imported.state, checkpoint)
    write_model(out, model.state_dict(), card)
    conventions = get_conventions(cfg)
    origin = "that of its makers" if conventions == imported.conventions else "the config's"
    logger.info("Preprocessing (%s): %s.", origin, conventions)
    logger.info("Classes (%d): %s.", len(card.classes), ", ".join(card.classes))
    if adelaidet and looks_published(content["model"]):
        logger.info("AdelaiDet's published weights are for non-commercial use only.")
    logger.info("Wrote %s.", out)


def _take_adelaidet_recipe(cfg: DictConfig) -> None:
    model = host(cfg)
    recipe = family(cfg) == "fcos" and (model.decoder.activation, model.head.centerness_from)
    if recipe != ("relu", "box"):
        raise UserError("AdelaiDet trains FCOS's improved recipe. Use a config such as fcos_r50.")
    model.selector.threshold_with_quality = "mask_head" in model


def _name_classes(cfg: DictConfig, imported: Start, names: Sequence[str] | None) -> None:
    known, count = to_plain(cfg.dataloader.classes), count_classes(imported.state)
    ids = None
    if not names and known["names"]:
        names, ids = known["names"], known["ids"]
    elif not names and imported.classes:
        names, ids = list(COCO), list(COCO.values())
    if count is None:
        raise UserError("The checkpoint is not a detector of Detectron2, AdelaiDet or YOLOX.")
    if not names or len(set(names)) != len(names) or len(names) != count:
        raise UserError(
            f"Name the checkpoint's classes, {count} in all, in order, with --classes a,b,..."
        )
    set_classes(cfg, names, ids)

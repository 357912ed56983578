"""Making a model file of bare weights: AdelaiDet's, or those that Detectron2's trainer wrote."""

import logging
from collections.abc import Sequence
from pathlib import Path

from detectron2.config import instantiate
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from omegaconf import DictConfig

from priorseg.checkpoint import write_model
from priorseg.checkpoint.adelaidet import from_adelaidet, is_adelaidet, looks_published
from priorseg.checkpoint.starts import MSRA
from priorseg.checkpoint.storage import State, read_checkpoint
from priorseg.checkpoint.weights import load_exactly
from priorseg.config import apply_overrides, host
from priorseg.config.editing import get_conventions, set_classes, set_conventions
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
    if out.is_dir() or out.resolve() == Path(checkpoint).resolve():
        raise UserError(f"--out must name a new file, not {out}.")
    state = read_checkpoint(checkpoint)["model"]
    adelaidet = is_adelaidet(state)
    published = adelaidet and looks_published(state)
    if published:
        set_conventions(cfg, MSRA)
    if adelaidet:
        state = from_adelaidet(state)
        _take_adelaidet_recipe(host(cfg))
    _name_classes(cfg, state, classes, published)
    apply_overrides(cfg, overrides)

    model, card = instantiate(cfg.model), model_card(cfg)
    load_exactly(model, state, checkpoint)
    write_model(out, model.state_dict(), card)
    conventions = get_conventions(cfg)
    origin = (
        "AdelaiDet's published models'" if published and conventions == MSRA else "the config's"
    )
    logger.info("Preprocessing (%s): %s.", origin, conventions)
    logger.info("Classes (%d): %s.", len(card.classes), ", ".join(card.classes))
    if published:
        logger.info("AdelaiDet's published weights are for non-commercial use only.")
    logger.info("Wrote %s.", out)


def _take_adelaidet_recipe(model: DictConfig) -> None:
    if model.decoder.activation != "relu" or model.head.centerness_from != "box":
        raise UserError("AdelaiDet trains FCOS's improved recipe. Use a config such as fcos_r50.")
    model.selector.threshold_with_centerness = "mask_head" in model


def _name_classes(
    cfg: DictConfig, state: State, names: Sequence[str] | None, published: bool
) -> None:
    known = to_plain(cfg.dataloader.classes)
    if names:
        ids: Sequence[int] = range(1, len(names) + 1)
    elif known["names"]:
        names, ids = known["names"], known["ids"]
    elif published:
        things = [x for x in COCO_CATEGORIES if x["isthing"]]
        names, ids = [x["name"] for x in things], [x["id"] for x in things]
    bias = state.get("second.head.classifier.bias", state.get("head.classifier.bias"))
    if bias is None:
        raise UserError("The checkpoint is not an FCOS or CondInst of AdelaiDet or priorseg.")
    if not names or len(set(names)) != len(names) or len(names) != len(bias):
        raise UserError(
            f"Name the checkpoint's classes, {len(bias)} in all, in order, with --classes a,b,..."
        )
    set_classes(cfg, names, ids)

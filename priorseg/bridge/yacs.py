"""A run's detectron2.yaml, and the model that Detectron2's `build_model` makes of it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.data import MetadataCatalog
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from torch import nn

from priorseg.bridge.registering import ARCHITECTURE
from priorseg.checkpoint import ModelCard, read_model
from priorseg.errors import UserError
from priorseg.export.onnx_file import OPSET
from priorseg.files import write_text

_OWN_NAMES = "priorseg:"


def write_yacs_file(folder: Path, card: ModelCard, device: str) -> None:
    with suppress(UserError):  # yacs has no words for a test mapper of the user's own.
        short, most = card.sizes()
        content = {
            "VERSION": 2,
            "MODEL": {
                "META_ARCHITECTURE": ARCHITECTURE,
                "WEIGHTS": str(folder / "model_best.pth"),
                "DEVICE": str(device),
                "ROI_HEADS": {"SCORE_THRESH_TEST": 0.0},
            },
            "INPUT": {
                "FORMAT": card.preprocessing["image_format"],
                "MIN_SIZE_TEST": short,
                "MAX_SIZE_TEST": most,
            },
            "DATASETS": {"TEST": [f"{_OWN_NAMES}{folder}"]},
        }
        write_text(folder / "detectron2.yaml", yaml.safe_dump(content, sort_keys=False))


def build_model(cfg: Any) -> nn.Module:
    """The model file MODEL.WEIGHTS says what the model is."""
    model, card = read_model(cfg.MODEL.WEIGHTS)
    for name in cfg.DATASETS.TEST:
        metadata = MetadataCatalog.get(name)
        if name.startswith(_OWN_NAMES) or metadata.get("thing_classes") is None:
            vars(metadata)["thing_classes"] = card.classes  # `set` refuses a second model's.
    _set_threshold(model, cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST)
    _mend_onnx_export()
    return model


def _set_threshold(model: nn.Module, threshold: float) -> None:
    def add(_model: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return ([{"min_score": threshold} | x for x in arguments[0]],)

    model.register_forward_pre_hook(add)
    # Detectron2's exporter goes round an R-CNN's `forward`.
    for layer in model.modules() if not hasattr(model, "first") else ():
        if isinstance(layer, FastRCNNOutputLayers):
            layer.test_score_thresh = max(layer.test_score_thresh, threshold)


def _mend_onnx_export() -> None:
    """Detectron2's script asks for opset 11, and expects the exporter that traces."""
    export = torch.onnx.export
    if getattr(export, "__module__", None) == __name__:
        return

    def mended(model: Any, *arguments: Any, **options: Any) -> Any:
        if type(model).__name__ == "TracingAdapter":
            opset = max(options.get("opset_version") or 0, OPSET)
            model, options = model.eval(), {"dynamo": False} | options | {"opset_version": opset}
        return export(model, *arguments, **options)

    torch.onnx.export = mended

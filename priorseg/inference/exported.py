"""An exported file behind the same interface as a model."""

import json
import logging
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import torch
from detectron2.structures import Boxes, Instances

from priorseg.checkpoint.model_file import CARD_KEY, ModelCard
from priorseg.errors import UserError
from priorseg.export.formats import FORMATS
from priorseg.inference.predictor import Predictor

logger = logging.getLogger(__name__)


def notes_for(card: ModelCard, cap: int) -> dict[str, str]:
    """What travels in an exported file."""
    return {CARD_KEY: json.dumps(card.described() | {"max_detections": cap})}


class ExportedPredictor(Predictor):
    """It runs in its own runtime, at the precision that it was exported in."""

    def __init__(self, file: Path, kind: str, device: torch.device) -> None:
        try:
            self.run, notes = FORMATS[kind].read(file, device)
            described = json.loads(notes[CARD_KEY])
            cap = int(described.pop("max_detections"))
        except (UserError, MemoryError):
            raise
        except Exception as error:  # Each runtime has its own kinds.
            beside = " Its .bin must be beside it." if kind == "openvino" else ""
            raise UserError(
                f"{file} is damaged, or was not written by `priorseg export`.{beside}"
            ) from error
        super().__init__(ModelCard.of_checkpoint({CARD_KEY: described}, file), cap)
        self.kind, self.precision = kind, notes.get("precision", "float32")

    def detect(self, rgb: np.ndarray) -> Instances:
        boxes, scores, classes, *masks = map(torch.from_numpy, self.run(np.ascontiguousarray(rgb)))
        fields = {"pred_boxes": Boxes(boxes), "scores": scores, "pred_classes": classes}
        return Instances(rgb.shape[:2], **fields, **dict(zip(["pred_masks"], masks, strict=False)))

    def allowing(self, cap: int) -> AbstractContextManager[object]:
        if cap > self.cap:
            logger.warning(
                "The export gives at most %d detections; this data needs more.", self.cap
            )
        return nullcontext()

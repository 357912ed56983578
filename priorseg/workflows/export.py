"""Exporting a model. The file is run against the original before it takes its place."""

import logging
import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import torch
from detectron2.data import transforms as T

from priorseg.data import read_rgb
from priorseg.data.images import IMAGE_SUFFIXES, files_below
from priorseg.data.scenes import draw_scene
from priorseg.data.sources import open_dataset, splits
from priorseg.errors import UserError, require_choice
from priorseg.export.agreement import COARSE, EXACT, Tolerance, count_strays
from priorseg.export.formats import FORMATS, SUFFIXES
from priorseg.export.graph import Graph
from priorseg.export.resize import resized_size
from priorseg.inference import Predictor, TorchPredictor
from priorseg.inference.exported import ExportedPredictor, notes_for
from priorseg.modeling.caps import without_threshold
from priorseg.modeling.layers import is_depthwise
from priorseg.priors.gada import BORDER_GRAY

logger = logging.getLogger(__name__)
_CALIBRATION_IMAGES = 100
# Heights and widths, as multiples of the model's short side. It is traced at the first.
_SHAPES = ((1.0, 1.25), (1.3, 0.9), (0.55, 1.1), (1.45, 1.6))


def export(
    model: Predictor,
    kind: str,
    out: Path,
    precision: str = "float32",
    images: Sequence[Path] = (),
    min_score: float = 0.0,
) -> Path:
    """Returns the file: `out`, or model.* in it if it is a folder or has no suffix.

    Args:
        model: in float32.
        images: like those that the model is for. They calibrate int8, and serve the check.
        min_score: detections below it are left out, which saves their masks' time.
    """
    if not isinstance(model, TorchPredictor):
        raise UserError("That model is an export already. Name its run folder or model file.")
    require_choice("The format", kind, FORMATS)
    require_choice("An export's precision", precision, ["float32", "bfloat16", "int8"])
    if precision != "float32" and kind != "openvino":
        raise UserError(f"Only --format openvino has {precision}.")
    if precision == "int8" and not images:
        raise UserError("int8 is calibrated on your images. Name them with --data.")
    if precision == "int8" and any(map(is_depthwise, model.model.modules())):
        raise UserError(
            "int8 spoils a backbone of depthwise convolutions, such as MobileNet. Use --precision "
            "bfloat16, or train with --backbone resnet18."
        )
    out = _destination(out, kind)
    images = random.Random(0).sample(list(images), min(len(images), _CALIBRATION_IMAGES))
    pictures = _check_pictures(model, images)
    options = {"precision": precision} if kind == "openvino" else {}
    calibration = {"calibration": _Calibration(images)} if precision == "int8" else {}

    with _draft(model, kind, out, pictures[0], min_score, **options, **calibration) as draft:
        exported = ExportedPredictor(draft, kind, model.runtime.device)
        coarse = COARSE._replace(least_score=min(COARSE.least_score, model.threshold))
        tolerance = EXACT if precision == "float32" else coarse
        compared = _compare(model, exported, pictures[1:], tolerance, min_score)
        if not compared and precision == "int8":
            raise UserError(
                "The model finds nothing in these images, so they can neither calibrate int8 nor "
                "check it. Give --data images like those that it was trained on."
            )
        if not compared:
            logger.info("The model finds nothing to compare, so a twin with no threshold is tried.")
            with without_threshold(model.model), _draft(model, kind, out, pictures[0], 0) as twin:
                exported = ExportedPredictor(twin, kind, model.runtime.device)
                compared = _compare(model, exported, pictures[1:], EXACT, 0)
        for file in sorted(draft.parent.iterdir()):  # OpenVINO's .bin, and then its .xml
            file.replace(out.with_name(file.name))
    logger.info("Wrote %s, which agrees with the model on %d detections.", out, compared)
    return out


def images_of(data: str, images: str | None = None) -> list[Path]:
    """A data set's training images; or just an image, or a folder of them."""
    if Path(data).suffix.lower() in IMAGE_SUFFIXES and Path(data).is_file():
        return [Path(data)]
    try:
        splits(data, images)
    except UserError:
        if found := files_below(Path(data), IMAGE_SUFFIXES):
            return found
        raise
    return [Path(x["file_name"]) for x in open_dataset(data, "train", images).records]


def _destination(out: Path, kind: str) -> Path:
    if out.is_dir() or not out.suffix:
        return out / f"model{SUFFIXES[kind]}"
    others = {".pth", ".json", *SUFFIXES.values()} - {SUFFIXES[kind]}
    if out.suffix in others if kind == "torchscript" else out.suffix != SUFFIXES[kind]:
        raise UserError(f"Give --out the suffix {SUFFIXES[kind]}, by which {kind} is known.")
    return out


@contextmanager
def _draft(
    model: TorchPredictor,
    kind: str,
    out: Path,
    sample: np.ndarray,
    min_score: float,
    **options: object,
) -> Iterator[Path]:
    out.parent.mkdir(parents=True, exist_ok=True)
    graph = Graph.of(model.model, model.card, sample, min_score)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as folder:
        FORMATS[kind].write(
            graph, notes_for(model.card, model.cap), Path(folder, out.name), **options
        )
        yield Path(folder, out.name)


class _Calibration:
    """Reads the pictures one at a time, for each pass over them."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(read_rgb, self.files)


def _check_pictures(model: Predictor, images: Sequence[Path]) -> list[np.ndarray]:
    """One of each of `_SHAPES`, and a blank one."""
    short, most = model.card.sizes()
    pictures = []
    for number, shape in enumerate(_SHAPES):
        if images:
            rgb = read_rgb(images[number % len(images)])
        else:
            rgb = np.asarray(draw_scene(np.random.default_rng(number), 256)[0])
        height, width = (round(short * x) for x in shape)
        while not _rounds_alike(height, width, short, most):
            width += 1
        pictures.append(cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA))
    return [*pictures, np.full((short, short, 3), BORDER_GRAY, np.uint8)]


def _rounds_alike(height: int, width: int, short: int, most: int) -> bool:
    """A side that resizes to exactly a half can round either way in Detectron2's floats."""
    theirs = T.ResizeShortestEdge(short, most).get_transform(np.empty((height, width, 0)))
    ours = resized_size(torch.tensor(height), torch.tensor(width), short, most)
    return ours == (theirs.new_h, theirs.new_w)


def _compare(
    model: Predictor,
    exported: Predictor,
    pictures: Sequence[np.ndarray],
    tolerance: Tolerance,
    min_score: float,
) -> int:
    """Returns how many detections agreed."""
    counts = []
    for rgb in pictures:
        ours = model(rgb)
        try:
            theirs = exported(rgb)
        except Exception as error:  # Each runtime has its own kinds.
            raise UserError(
                f"The export fails on {rgb.shape}, so nothing was written: {error}"
            ) from error
        ours = ours[ours.scores >= min_score]
        own = tolerance
        if tolerance is not EXACT and len(ours) >= model.cap:  # Those near the last may be cut off.
            own = COARSE._replace(least_score=float(ours.scores.min()) + COARSE.score)
        counts += [count_strays(ours, theirs, own), count_strays(theirs, ours, own)]
    strays, total = np.sum(counts, axis=0)
    if strays > tolerance.strays * total + tolerance.spare:
        raise UserError(
            f"The export differs from the model: {strays} of their {total} detections have no "
            "partner. Nothing was written. Try float32, or another format."
        )
    return (total - strays) // 2

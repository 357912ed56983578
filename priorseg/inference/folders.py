"""Predicting on files and folders."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from priorseg.console import progress
from priorseg.data import read_rgb
from priorseg.data.images import IMAGE_SUFFIXES
from priorseg.errors import UserError
from priorseg.evaluation import coco_results
from priorseg.files import write_json
from priorseg.inference.drawing import draw
from priorseg.inference.predictor import Predictor

logger = logging.getLogger(__name__)


def predict_files(
    predictor: Predictor, inputs: Sequence[Path], out: Path, threshold: float
) -> None:
    """Writes a picture of the detections that reach `threshold`, and all to predictions.json."""
    out = out.resolve()
    pictures = _picture_paths(_images(inputs, out), out)
    results, unreadable = [], []
    for number, (image, picture) in enumerate(
        progress(pictures.items(), description="Predicting"), start=1
    ):
        try:
            rgb = read_rgb(image)
        except UserError as error:
            unreadable.append(str(error))
            continue
        instances = predictor(rgb)
        for result in coco_results(instances):
            index = result["category_id"]
            names = {
                "category_id": predictor.category_ids[index],
                "category": predictor.classes[index],
            }
            results.append({"image_id": number, "file_name": str(image), **result, **names})
        picture.parent.mkdir(parents=True, exist_ok=True)
        drawn = draw(rgb, instances[instances.scores >= threshold], predictor.classes)
        Image.fromarray(drawn).save(picture, quality=90)
    write_json(out / "predictions.json", results)
    logger.info(
        "Wrote %d pictures and predictions.json to %s.", len(pictures) - len(unreadable), out
    )
    if unreadable:
        raise UserError("\n".join(unreadable))


def _images(inputs: Sequence[Path], out: Path) -> list[Path]:
    def below(folder: Path) -> list[Path]:
        files = [x for x in sorted(folder.rglob("[!.]*")) if x.suffix.lower() in IMAGE_SUFFIXES]
        if folder.resolve().is_relative_to(out):
            return files
        # An earlier run's pictures are not inputs.
        return [x for x in files if not x.resolve().is_relative_to(out)]

    images = []
    for path in inputs:
        found = [path] if path.is_file() else below(path)
        if not found:
            raise UserError(f"{path} is not an image or a folder with images in it.")
        images += found
    return list(dict.fromkeys(Path(os.path.abspath(x)) for x in images))


def _picture_paths(images: list[Path], out: Path) -> dict[Path, Path]:
    """Each picture keeps its image's name and place among the others, so no two collide."""
    root = os.path.commonpath([x.parent for x in images])
    pictures = {x: out / x.relative_to(root) for x in images}
    pictures = {
        x: y if y.suffix.lower() in IMAGE_SUFFIXES else Path(f"{y}.jpg")
        for x, y in pictures.items()
    }
    ours = (out / "predictions.json").exists()
    originals = {x.resolve() for x in images}
    for picture in pictures.values():
        if picture.resolve() in originals or (picture.exists() and not ours):
            raise UserError(
                f"A picture would overwrite {picture}. Choose another folder for --out."
            )
    return pictures

"""Image files, read the same way for training and for prediction."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

from priorseg.errors import UserError
from priorseg.files import StrPath

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}


def read_rgb(path: StrPath) -> np.ndarray:
    """The upright picture: (H, W, 3) uint8."""
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("I", "F"):
            raise UserError(
                f"{path} has 32-bit pixels of unknown range. Save it with 8 or 16 bits."
            )
        if image.mode.startswith("I;16"):
            # Pillow's own conversion clips at 255, which turns the picture white.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read_ids(path: StrPath) -> np.ndarray:
    """A picture whose pixels are numbers of objects: (H, W) integers."""
    with _opened(path) as image:
        ids = np.asarray(image)
    if ids.ndim != 2:
        raise UserError(f"{path} has colours, not one id a pixel. Use the file as it was made.")
    return ids


@contextmanager
def _opened(path: StrPath) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the image {path}: {error}") from error

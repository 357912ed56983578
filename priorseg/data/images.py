"""Image files, read the same way for training and for prediction."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from priorseg.errors import UnreadableFile, UserError
from priorseg.files import StrPath
from priorseg.limits import MAX_PIXELS

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff"),
    *(".webp", ".avif", ".pgm", ".ppm"),
}
_QUARTER_TURNS = (5, 6, 7, 8)


def is_hidden(name: str) -> bool:
    """Such as the ._copies that macOS puts in archives."""
    return name.startswith(".") or name == "__MACOSX"


def walk(folder: Path) -> Iterator[Path]:
    """The files below it that are not hidden. Links to folders are followed, each once."""
    seen = set()
    for parent, below, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            below.clear()
            continue
        seen.add(real)
        below[:] = sorted(x for x in below if not is_hidden(x))
        yield from (Path(parent, x) for x in names if not is_hidden(x))


def files_below(folder: Path, suffixes: set[str]) -> list[Path]:
    return sorted(x for x in walk(folder) if x.suffix.lower() in suffixes)


def read_rgb(path: StrPath) -> np.ndarray:
    """The upright picture: (H, W, 3) uint8."""
    with _opened(path) as image:
        return _upright_rgb(image, path)


def read_annotated(record: Mapping[str, Any]) -> np.ndarray:
    rgb = read_rgb(record["file_name"])
    height, width = rgb.shape[:2]
    annotated = int(record.get("height") or height), int(record.get("width") or width)
    if problem := size_problem(record["file_name"], (height, width), annotated):
        raise UserError(problem)
    return rgb


def read_size(path: StrPath) -> tuple[int, int]:
    """The upright picture's height and width."""
    with _opened(path) as image:
        return _upright_size(image)


def read_preview(path: StrPath) -> tuple[np.ndarray, tuple[int, int]]:
    """Decodes the whole file, a JPEG at an eighth of its size. Also returns `read_size`'s."""
    with _opened(path) as image:
        size = _upright_size(image)
        image.draft(None, (1, 1))
        return _upright_rgb(image, path), size


def read_ids(path: StrPath) -> np.ndarray:
    """A picture whose values or colours are numbers of objects: (H, W) integers. Black is 0."""
    with _opened(path) as image:
        if image.format == "JPEG" or image.mode == "F":
            raise UnreadableFile(f"{path} does not hold exact ids. Save the labels as PNG.")
        ImageOps.exif_transpose(image, in_place=True)
        if len(image.getbands()) == 1:
            return np.asarray(image).astype(np.int32)
        red, green, blue, alpha = np.asarray(image.convert("RGBA")).transpose(2, 0, 1)
    is_gray = np.array_equal(red, green) and np.array_equal(red, blue)
    colors = red + (green.astype(np.int32) << 8) + (blue.astype(np.int32) << 16)
    return np.where(alpha > 0, red.astype(np.int32) if is_gray else colors, 0)


def size_problem(path: StrPath, size: tuple[int, int], annotated: tuple[int, int]) -> str | None:
    if size == annotated:
        return None
    remedy = (
        "One of the two is turned, most likely by the image's EXIF tag: save the image the way up "
        "that it was annotated, without the tag."
        if size == annotated[::-1]
        else "Use the image that was annotated."
    )
    return (
        f"{path} is {size[1]}x{size[0]}, but was annotated as {annotated[1]}x{annotated[0]}. "
        + remedy
    )


def _upright_size(image: Image.Image) -> tuple[int, int]:
    # Pillow turns a TIFF by itself, and gives its size as turned.
    turned = image.format != "TIFF" and (
        image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
    )
    return image.size if turned else (image.height, image.width)


def _upright_rgb(image: Image.Image, path: StrPath) -> np.ndarray:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
        raise UnreadableFile(
            f"{path} has 32-bit pixels of unknown range. Save it with 8 or 16 bits."
        )
    if image.mode.startswith("I"):
        # Pillow's own conversion clips at 255, which turns the picture white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


@contextmanager
def _opened(path: StrPath) -> Iterator[Image.Image]:
    too_large = f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels. Cut it into tiles."
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableFile(too_large)
            yield image
    except (UnreadableFile, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableFile(too_large) from error
    except Exception as error:  # Pillow's decoders raise all kinds on a damaged file.
        raise UnreadableFile(f"Cannot read the image {path}: {error}") from error

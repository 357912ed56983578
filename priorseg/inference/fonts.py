"""Lettering in any script, from the fonts on this machine."""

import logging
import sys
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from matplotlib import font_manager, ft2font, get_data_path

logger = logging.getLogger(__name__)


@lru_cache(maxsize=4096)
def lettering(text: str, size: int) -> np.ndarray:
    """The text on one line with a margin: (H, W) uint8, from 0 where it is clear to 255."""
    # OpenCV lays the text out, and takes from a font of its own what the chosen one lacks.
    text = "".join(x if x.isprintable() else " " for x in text)
    face, margin = _face("".join(sorted({x for x in text if not x.isascii()}))), size // 5
    _, _, width, _ = cv2.getTextSize((0, 0), text, (0, 0), face, size, 500)
    pixels = np.zeros((size + 2 * margin + 2, width + 2 * margin + 2), np.uint8)
    cv2.putText(pixels, text, (margin, size), (255,), face, size, 500, cv2.PUT_TEXT_ALIGN_LEFT)
    return pixels


@cache
def _face(characters: str) -> cv2.FontFace:
    best, most = "sans", 0
    for file in _font_files() if characters else ():
        try:
            font = ft2font.FT2Font(file)
        except (OSError, RuntimeError):
            continue
        if (
            font.scalable
            and (count := sum(font.get_char_index(ord(x)) > 0 for x in characters)) > most
        ):
            best, most = file, count
        if most == len(characters):
            break
    if most < len(characters):
        logger.warning(
            "No font here has all of %s. Install the Noto fonts to draw them.", characters
        )
    return _loaded(best)


@cache
def _loaded(file: str) -> cv2.FontFace:
    return cv2.FontFace(file)


@cache
def _font_files() -> list[str]:
    """Plain sans-serif faces first."""
    own = [str(Path(sys.prefix, "fonts")), str(Path(get_data_path(), "fonts", "ttf"))]
    files = [*font_manager.findSystemFonts(own), *font_manager.findSystemFonts()]
    names = {x: Path(x).stem.lower() for x in files if "lastresort" not in x.lower()}
    return sorted(
        names,
        key=lambda x: (
            "sans" not in names[x],
            "-" in names[x].replace("-regular", ""),
            len(names[x]),
            x,
        ),
    )

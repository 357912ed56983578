"""Decoded images kept in memory. For a light model, decoding a photo costs more than training."""

import cv2
import numpy as np

from priorseg.data.dataset import Record
from priorseg.data.images import read_annotated
from priorseg.data.windows import scale_to

Size = tuple[int, ...]


class ImageMemory:
    """Shrinks each image to its size at the highest zoom, whether it is then kept or not.

    Args:
        short, most, zoom: that is `zoom` times the test-time size, as in `RandomWindow`.
        megabytes: in each loader's process. Past it, further images are read every time.
    """

    def __init__(self, *, short: int, most: int, zoom: float, megabytes: float = 1000) -> None:
        self.short, self.most, self.zoom = short, most, zoom
        self.room = megabytes * 10**6
        self.kept: dict[str, tuple[np.ndarray, Size]] = {}

    def read(self, record: Record) -> tuple[np.ndarray, Size]:
        """The (H, W, 3) pixels, which are read-only, and the file's own height and width."""
        if record["file_name"] in self.kept:
            return self.kept[record["file_name"]]
        rgb = read_annotated(record)
        size = rgb.shape[:2]
        if (scale := self.zoom * scale_to(size, self.short, self.most)) < 1:
            shape = [max(round(x * scale), 1) for x in size[::-1]]
            rgb = cv2.resize(rgb, shape, interpolation=cv2.INTER_AREA)
        rgb.flags.writeable = False
        if rgb.nbytes <= self.room:
            self.room -= rgb.nbytes
            self.kept[record["file_name"]] = rgb, size
        return rgb, size

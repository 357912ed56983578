"""From a picture to its detections and the picture of them: under both `predict` and the demo."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from detectron2.structures import Instances
from PIL import Image

from priorseg.console import progress
from priorseg.files import replaced_atomically
from priorseg.inference.drawing import ObjectColors, draw, draw_map
from priorseg.inference.predictor import Predictor
from priorseg.inference.video import Frame, Video


@dataclass
class Shower:
    """
    Args:
        threshold: the lowest score that is drawn; by default the model's own.
        show_map: SODet's map goes beside the picture.
        by_object: in a video, colours follow objects and not classes.
    """

    predictor: Predictor
    threshold: float | None = None
    show_map: bool = False
    by_object: bool = False

    def picture(
        self, rgb: np.ndarray, colors: ObjectColors | None = None
    ) -> tuple[Instances, np.ndarray]:
        """All the detections, and the picture of those that reach the threshold."""
        if self.show_map:
            instances, prior = self.predictor.detect_with_map(rgb)
        else:
            instances = self.predictor.detect(rgb)
        threshold = self.predictor.threshold if self.threshold is None else self.threshold
        shown = instances[instances.scores >= threshold]
        drawn = draw(rgb, shown, self.predictor.classes, colors(shown) if colors else None)
        if self.show_map:
            drawn = np.hstack([drawn, draw_map(rgb, prior, drawn.shape[:2])])
        return instances, drawn

    def frames(self, video: Video, name: str) -> Iterator[tuple[Instances, Frame]]:
        colors = ObjectColors() if self.by_object else None
        for frame in progress(video.frames, description=name, total=video.length, unit="frame"):
            instances, drawn = self.picture(frame.rgb, colors)
            yield instances, frame._replace(rgb=drawn)


def write_picture(file: Path, rgb: np.ndarray) -> None:
    kind = Image.registered_extensions().get(file.suffix.lower(), "JPEG")
    with replaced_atomically(file, durable=False) as scratch:
        Image.fromarray(rgb).save(scratch, kind, quality=90, compress_level=1)

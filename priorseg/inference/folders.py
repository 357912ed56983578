"""Predicting on images, videos and folders of them."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, count, repeat
from pathlib import Path

import numpy as np
from detectron2.structures import Instances

from priorseg.console import progress
from priorseg.data import read_rgb
from priorseg.data.images import IMAGE_SUFFIXES, files_below
from priorseg.errors import UnreadableFile, UserError
from priorseg.evaluation import coco_results
from priorseg.extras import optional
from priorseg.files import replaced_atomically, write_json
from priorseg.inference.overlap import read_ahead, write_behind
from priorseg.inference.predictor import Predictor
from priorseg.inference.showing import Shower, write_picture
from priorseg.inference.video import VIDEO_SUFFIXES, opened_video, video_writer

logger = logging.getLogger(__name__)
Log = Callable[..., None]
Read = np.ndarray | UnreadableFile | None  # None for a video
_RESULTS = "predictions.json"
# They are tried too, so that one that cannot be read is reported and not passed over.
_OTHER_PICTURES = {".gif", ".heic", ".heif", ".jp2", ".jxl"}


def predict_files(shower: Shower, inputs: Sequence[Path], out: Path) -> None:
    """Writes a picture or a video of each input, and all detections to predictions.json."""
    out = out.resolve()
    outputs, faults = _output_paths(find_inputs(inputs, out), out), []
    if any(x.suffix.lower() in VIDEO_SUFFIXES for x in outputs):
        optional("av", "video")
    if not (out / _RESULTS).exists():
        write_json(out / _RESULTS, [])  # It marks the folder as ours, however this run ends.
    with _results_file(out / _RESULTS, shower.predictor) as log, write_behind() as later:
        jobs = zip(outputs.items(), read_ahead(map(_read, outputs)), strict=True)
        for (source, output), rgb in progress(jobs, description="Predicting", total=len(outputs)):
            try:
                _predict(shower, source, rgb, output, log, later)
            except UnreadableFile as error:
                faults.append(str(error))
    logger.info(
        "Wrote %s and %d of %d files to %s.",
        _RESULTS,
        len(outputs) - len(faults),
        len(outputs),
        out,
    )
    if faults:
        raise UserError("\n".join(faults))


def predict_file(shower: Shower, source: Path, output: Path) -> None:
    """The picture or the video alone."""
    with write_behind() as later:
        _predict(shower, source, _read(source), output, lambda *_, **__: None, later)


def _read(source: Path) -> Read:
    try:
        return None if source.suffix.lower() in VIDEO_SUFFIXES else read_rgb(source)
    except UnreadableFile as error:
        return error


def _predict(shower: Shower, source: Path, rgb: Read, output: Path, log: Log, later: Log) -> None:
    if isinstance(rgb, UnreadableFile):
        raise rgb
    if rgb is not None:
        instances, drawn = shower.picture(rgb)
        log(instances, file_name=str(source))
        later(write_picture, output, drawn)
        return
    with (
        opened_video(source) as video,
        video_writer(output, video.rate) as write,
        write_behind() as encode,
        closing(read_ahead(video.frames)) as frames,
    ):
        shown = shower.frames(video._replace(frames=frames), source.name)
        for number, (instances, frame) in enumerate(shown):
            log(instances, file_name=str(source), frame=number)
            encode(write, frame)


def find_inputs(inputs: Sequence[Path], out: Path | None = None) -> list[Path]:
    def below(folder: Path) -> list[Path]:
        files = files_below(folder, IMAGE_SUFFIXES | VIDEO_SUFFIXES | _OTHER_PICTURES)
        if out is None or folder.resolve().is_relative_to(out):
            return files
        # An earlier run's pictures are not inputs.
        return [x for x in files if not x.resolve().is_relative_to(out)]

    files = []
    for path in inputs:
        if not (found := [path] if path.is_file() else below(path)):
            raise UserError(f"{path} is not an image, a video or a folder with any in it.")
        files += found
    return list(dict.fromkeys(Path(os.path.abspath(x)) for x in files))


@contextmanager
def _results_file(file: Path, predictor: Predictor) -> Iterator[Log]:
    """Written as it goes. After Ctrl-C it holds what was done."""
    images, separators, interrupt = count(1), chain(["\n"], repeat(",\n")), None

    def log(instances: Instances, **source: object) -> None:
        image = {"image_id": next(images), **source}
        for result in coco_results(instances):
            index = result["category_id"]
            names = {
                "category_id": predictor.category_ids[index],
                "category": predictor.classes[index],
            }
            stream.write(next(separators) + json.dumps(image | result | names))

    with replaced_atomically(file) as scratch, scratch.open("w") as stream:
        stream.write("[")
        try:
            yield log
        except KeyboardInterrupt as error:
            interrupt = error
        stream.write("\n]\n")
    if interrupt is not None:
        raise interrupt


def _output_paths(sources: list[Path], out: Path) -> dict[Path, Path]:
    """Each output keeps its input's name and place among the others."""
    root, outputs = os.path.commonpath([x.parent for x in sources]), {}
    for source in sources:
        suffix, output = source.suffix.lower(), out / source.relative_to(root)
        added = ".mp4" if suffix in VIDEO_SUFFIXES else ".jpg"
        outputs[source] = (
            output if suffix in (*IMAGE_SUFFIXES, ".mp4") else Path(f"{output}{added}")
        )
    ours, taken = (out / _RESULTS).exists(), {x.resolve() for x in sources}
    for output in outputs.values():
        if output.resolve() in taken or (output.exists() and not ours):
            raise UserError(f"A picture would overwrite {output}. Choose another folder for --out.")
        taken.add(output.resolve())
    return outputs

"""tools/demo.py and tools/export_model.py: `predict` and `export` behind Detectron2's flags."""

import argparse
import glob
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from omegaconf import DictConfig, OmegaConf

from priorseg.checkpoint import ModelCard
from priorseg.config import apply_overrides, get_config, shipped_configs
from priorseg.config.fitting import preprocessing_of
from priorseg.config.trained import trained_model
from priorseg.console import reporting_mistakes
from priorseg.data import read_rgb
from priorseg.errors import UserError
from priorseg.evaluation import format_scores
from priorseg.export.formats import FORMATS
from priorseg.inference import Predictor, TorchPredictor, load
from priorseg.inference.folders import find_inputs, predict_file, predict_files
from priorseg.inference.showing import Shower
from priorseg.inference.video import opened_camera, opened_video, video_writer
from priorseg.plain import literal, to_plain
from priorseg.runtime import Runtime, default_device
from priorseg.workflows.export import export, images_of

_CONFIG = "a LazyConfig, such as a run's config.yaml; or a run folder or a model file"
_OPTIONS = "key=value changes to the config. The weights are train.init_checkpoint"
_YACS_KEYS = {"MODEL.WEIGHTS": "train.init_checkpoint", "MODEL.DEVICE": "train.device"}


def demo(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Show a model's detections.")
    parser.add_argument("--config-file", required=True, metavar="FILE", help=_CONFIG)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--input", nargs="+", help="images, folders, or a pattern like 'a/*.jpg'")
    source.add_argument("--video-input", type=Path)
    source.add_argument("--webcam", action="store_true")
    parser.add_argument("--output", type=Path, help="a file or a folder; without it, a window")
    parser.add_argument("--confidence-threshold", type=float, help="default: the model's own")
    parser.add_argument("--show-map", action="store_true", help="SODet's map, beside the picture")
    parser.add_argument("--by-object", action="store_true", help="colours follow a video's objects")
    parser.add_argument("--opts", default=[], nargs=argparse.REMAINDER, help=_OPTIONS)
    args = parser.parse_args(argv)
    with reporting_mistakes():
        model, _ = _open(args.config_file, args.opts)
        shower = Shower(model, args.confidence_threshold, args.show_map, args.by_object)
        inputs = [args.video_input] if args.video_input else _expanded(args.input or [])
        if args.webcam or (args.video_input and not args.output):
            _play(shower, args.video_input, args.output)
        elif not args.output:
            with _window() as show:
                for file in find_inputs(inputs):
                    if not show(shower.picture(read_rgb(file))[1], True):
                        break
        elif args.output.is_dir() or not args.output.suffix:
            predict_files(shower, inputs, args.output)
        elif len(files := find_inputs(inputs)) > 1 or files[0].resolve() == args.output.resolve():
            raise UserError("--output must be a folder, or a new file for a single input.")
        else:
            predict_file(shower, files[0], args.output)


def export_model(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Export a model, and check the export.")
    parser.add_argument("--config-file", required=True, metavar="FILE", help=_CONFIG)
    parser.add_argument("--format", choices=list(FORMATS), default="torchscript")
    parser.add_argument("--export-method", choices=["tracing"], default="tracing")
    parser.add_argument("--sample-image", help="an image to trace and check on")
    parser.add_argument("--run-eval", action="store_true", help="score it on the config's data")
    parser.add_argument("--output", type=Path, required=True, help="the folder to write to")
    parser.add_argument("opts", default=[], nargs=argparse.REMAINDER, help=_OPTIONS)
    args = parser.parse_args(argv)
    with reporting_mistakes():
        model, data = _open(args.config_file, ["train.device=cpu", *args.opts], "float32")
        if args.run_eval and data is None:
            raise UserError("--run-eval needs a config with dataloader.test.dataset.names.")
        args.output.mkdir(parents=True, exist_ok=True)
        images = images_of(args.sample_image) if args.sample_image else []
        file = export(model, args.format, args.output, images=images)
        if args.run_eval and data is not None:
            print(format_scores(load(file).evaluate(data.names, data.images)))


def _open(
    config: str, options: Sequence[str], precision: str = "auto"
) -> tuple[Predictor, DictConfig | None]:
    """Also returns where the config's validation data is."""
    changes, words = [], iter(options)
    for word in words:
        changes.append(
            f"{_YACS_KEYS[word]}={json.dumps(next(words, ''))}" if word in _YACS_KEYS else word
        )
    if config not in shipped_configs() and Path(config).suffix not in (".py", ".yaml", ".yml"):
        settings = OmegaConf.create({"train": {"device": None, "precision": precision}})
        apply_overrides(settings, changes)
        return load(config, settings.train.device, settings.train.precision), None
    cfg = get_config(config)
    cfg.train.update(device=default_device(), precision=precision)
    if Path(config).name == "config.yaml" and any(Path(config).parent.glob("model_*.pth")):
        cfg.train.init_checkpoint = literal(Path(config).parent)  # not what the run started from
    apply_overrides(cfg, changes)
    model, card = trained_model(cfg)
    classes, data = to_plain(cfg.dataloader.classes), cfg.dataloader.test.dataset
    if classes["names"] is None:
        raise UserError("These weights name no classes. Make a model file with `priorseg convert`.")
    card = card or ModelCard(to_plain(cfg.model), classes["names"], classes["ids"], {})
    card = replace(card, preprocessing=preprocessing_of(cfg))
    runtime = Runtime(cfg.train.device, cfg.train.precision)
    return TorchPredictor(model, card, runtime), data if data.names else None


def _expanded(patterns: Sequence[str]) -> list[Path]:
    names = [os.path.expanduser(x) for x in patterns]
    return [
        Path(y) for x in names for y in ([x] if os.path.exists(x) else sorted(glob.glob(x)) or [x])
    ]


def _play(shower: Shower, file: Path | None, output: Path | None) -> None:
    with ExitStack() as stack:
        video = stack.enter_context(opened_video(file) if file else opened_camera())
        if output is None:
            show = stack.enter_context(_window())
        else:
            output = output if output.suffix else output / "webcam.mp4"
            write = stack.enter_context(video_writer(output, video.rate))
        for _, frame in shower.frames(video, "Frames"):
            if output is not None:
                write(frame)
            elif not show(frame.rgb, False):
                break


@contextmanager
def _window() -> Iterator[Callable[[np.ndarray, bool], bool]]:
    """Yields a function that shows a picture, waits for a key or not, and says whether to go on."""
    from matplotlib import pyplot

    figure = pyplot.figure("priorseg", layout="constrained")
    if figure.canvas.required_interactive_framework is None:
        raise UserError("There is no display to open a window on. Add --output.")

    def show(rgb: np.ndarray, waits: bool) -> bool:
        figure.clear()
        figure.add_subplot(frame_on=False, xticks=[], yticks=[]).imshow(rgb)
        pyplot.pause(0.001)
        while waits and pyplot.fignum_exists("priorseg") and figure.waitforbuttonpress(0.2) is None:
            pass
        return pyplot.fignum_exists("priorseg")

    try:
        yield show
    finally:
        pyplot.close(figure)

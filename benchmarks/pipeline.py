"""What surrounds the model: loading, scoring, and whole commands."""

import contextlib
import io
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import ours
import torch
from coco_like import HEIGHT, WIDTH, write_coco_like
from detectron2.config import get_cfg, instantiate
from detectron2.data import DatasetCatalog, DatasetMapper
from detectron2.data.datasets import load_coco_json, register_coco_instances
from detectron2.evaluation import COCOEvaluator
from detectron2.structures import Boxes, Instances
from detectron2.structures.masks import polygons_to_bitmask
from measuring import command, in_fresh_process
from models import timed
from PIL import Image
from table import Cost, dearer, faster, within

import priorseg
from priorseg.config import add_priors, get_config
from priorseg.data import load_records
from priorseg.evaluation import COCOMetric
from priorseg.inference.folders import predict_files
from priorseg.inference.showing import Shower
from priorseg.inference.video import Frame, video_writer

TOOLS = Path(__file__).parents[1] / "tools"
_PICTURES = 12


def measured(function: Callable[..., float], *arguments: Any) -> Cost:
    return Cost(*in_fresh_process(function, *arguments))


@dataclass
class Pipeline:
    device: str
    folder: Path
    scored_images: int

    def loading(self) -> Iterator[str]:
        file = write_coco_like(self.folder / "mapping", 100, 730)
        Image.fromarray(ours.picture(HEIGHT, WIDTH)).save(
            next(file.parent.glob("images/*"))
        )  # and its links
        own = measured(_map_ours, file, [])
        yield faster("load and augment an image", own, measured(_map_theirs, file), 2)
        yield dearer(
            "the same with GADA, beside without", measured(_map_ours, file, ["gada"]), own, None
        )

    def scoring(self) -> Iterator[str]:
        file = write_coco_like(self.folder / "scoring", self.scored_images, 7 * self.scored_images)
        ((seconds, ap), memory), ((theirs, their_ap), their_memory) = (
            in_fresh_process(_score, file, is_ours) for is_ours in (True, False)
        )
        assert abs(ap - their_ap) < 0.01, (ap, their_ap)
        title = f"score {self.scored_images:,} images of 100 masks (both AP {ap:.2f})"
        yield faster(title, Cost(seconds, memory), Cost(theirs, their_memory), 5)

    def commands(self) -> Iterator[str]:
        model = ours.write_random_model("condinst_r18", self.folder / "r18.pth")
        for source in ("640x480 photos", "4000x3000 photos", "a 1280x720 video"):
            (total, own), memory = in_fresh_process(
                _predict, model, source, self.folder, self.device
            )
            title = f"`predict` on {source}, R18: all else, beside the model"
            yield dearer(title, Cost(total - own, memory), Cost(own, 0), 0.25)
        photo, device = self.folder / "640x480 photos/0.jpg", ("--device", self.device)
        yield within("`priorseg --help`", Cost(*min(command("--help") for _ in range(3))), 0.3)
        cold = min(
            command("predict", model, photo, "--out", self.folder / "cold", *device)
            for _ in range(2)
        )
        yield within("`predict`, one picture, R18, cold", Cost(*cold), 5)
        flags = "--config-file", model, "--input", photo, "--output", self.folder / "demo.jpg"
        yield within(
            "`tools/demo.py`, the same", Cost(*command(*flags, program=(TOOLS / "demo.py",)))
        )
        data = write_coco_like(self.folder / "commands", 10, 70)
        yield within(
            "`eval`, 10 images, R18", Cost(*command("eval", model, "--data", data, *device))
        )
        changes = "train.max_iter=3", "train.hold_out=0", f"train.init_checkpoint={model}"
        cost = command(
            "train", "condinst_r18", *changes, "--data", data, "--out", self.folder / "a", *device
        )
        yield within("`train`, 3 steps, R18", Cost(*cost))
        flags = (
            "--config-file",
            self.folder / "a/config.yaml",
            f"train.output_dir={self.folder / 'b'}",
        )
        cost = command(*flags, program=(TOOLS / "lazyconfig_train_net.py",))
        yield within("`tools/lazyconfig_train_net.py`, the same", Cost(*cost))
        flags = "--config-file", model, "--output", self.folder / "exported"
        cost = command(*flags, program=(TOOLS / "export_model.py",))
        yield within("`tools/export_model.py`, TorchScript, R18", Cost(*cost))


def _each(mapper: Callable[[Any], Any], records: list[Any]) -> float:
    torch.set_num_threads(1)  # as in a worker

    def epoch() -> None:
        for record in records:
            mapper(record)

    return timed(epoch, "cpu", seconds=10) / len(records)


def _map_ours(file: Path, priors: list[str]) -> float:
    cfg = get_config("condinst_r50")
    add_priors(cfg, priors)
    return _each(instantiate(cfg.dataloader.train.mapper), load_records(str(file), "train"))


def _map_theirs(file: Path) -> float:
    """Detectron2's mapper, then each mask in floats at full size, as AdelaiDet has them."""
    cfg = get_cfg()
    cfg.MODEL.MASK_ON, cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MIN_SIZE_TRAIN_SAMPLING = (
        True,
        (667, 800),
        "range",
    )
    mapper = DatasetMapper(cfg)

    def prepare(record: dict[str, Any]) -> None:
        instances = mapper(record)["instances"]
        polygons = instances.gt_masks.polygons if len(instances) else []
        masks = [
            torch.from_numpy(polygons_to_bitmask(x, *instances.image_size)).float()
            for x in polygons
        ]
        if masks:
            torch.stack(masks), torch.stack([x[2::4, 2::4] for x in masks])

    return _each(prepare, load_coco_json(str(file), str(file.with_suffix("")), "mapped"))


def _score(file: Path, is_ours: bool) -> tuple[float, float]:
    """The seconds in the evaluator, given whole masks, and the mask AP."""
    register_coco_instances("scored", {}, str(file), str(file.with_suffix("")))
    random, seconds = np.random.default_rng(0), 0.0
    with contextlib.redirect_stdout(io.StringIO()):
        records = load_records(str(file), "val")
        DatasetCatalog.get("scored")  # It sets the metadata.
        evaluator = COCOMetric(str(file)) if is_ours else COCOEvaluator("scored", distributed=False)
        evaluator.reset()
        masks = np.zeros((100, HEIGHT, WIDTH), np.uint8)
        for record in records:
            found = _near_misses(record, masks, random)
            start = time.perf_counter()
            evaluator.process([record], [{"instances": found}])
            seconds += time.perf_counter() - start
        start = time.perf_counter()
        ap = evaluator.evaluate()["segm"]["AP"]
    return seconds + time.perf_counter() - start, ap


def _near_misses(
    record: dict[str, Any], masks: np.ndarray, random: np.random.Generator
) -> Instances:
    objects = record["annotations"] or [{"bbox": [10, 10, 50, 50], "category_id": 0}]
    chosen = [objects[index % len(objects)] for index in range(len(masks))]
    boxes = np.array([x["bbox"] for x in chosen]) + random.normal(0, 1.5, (len(masks), 4))
    masks[:] = 0
    for mask, box in zip(masks, boxes, strict=True):
        cv2.ellipse(
            mask, (((box[:2] + box[2:]) / 2).tolist(), np.abs(box[2:] - box[:2]).tolist(), 0), 1, -1
        )
    return Instances(
        (HEIGHT, WIDTH),
        pred_boxes=Boxes(torch.tensor(boxes)),
        scores=torch.tensor(
            random.random(len(masks)) / (1 + np.arange(len(masks)) // len(objects))
        ),
        pred_classes=torch.tensor([x["category_id"] for x in chosen]),
        pred_masks=torch.from_numpy(masks.view(bool)),
    )


def _predict(model: Path, source: str, folder: Path, device: str) -> tuple[float, float]:
    """Seconds a picture: in all, and in the model. Ten objects are found."""
    width, height = map(int, source.split()[-2].split("x"))
    (inputs := folder / source).mkdir()
    if "video" in source:
        with video_writer(inputs / "clip.mp4", Fraction(30)) as write:
            for number in range(_PICTURES):
                write(Frame(ours.picture(height, width, number), Fraction(number, 30)))
    else:
        for number in range(_PICTURES):
            Image.fromarray(ours.picture(height, width, number)).save(
                inputs / f"{number}.jpg", quality=90
            )
    predictor = priorseg.load(model, device)
    predictor.model.selector.max_detections = 10
    given, run = (
        predictor.mapper.map_image(ours.picture(height, width), {"lazy_masks": True}),
        predictor.run,
    )

    def model_alone() -> None:
        run(given)

    before = timed(model_alone, device, 2)

    def with_compact_masks(inputs: dict[str, Any]) -> Instances:
        """Random weights draw noise over the whole picture."""
        found = run(inputs)
        cells = torch.zeros_like(found.pred_masks.grids)
        side = cells.shape[1] // 5
        for number, grid in enumerate(cells):
            grid[number * side // 3 :, number * side // 2 :][:side, :side] = 1
        found.pred_masks = replace(found.pred_masks, grids=cells)
        return found

    predictor.run, start = with_compact_masks, time.perf_counter()
    predict_files(Shower(predictor, threshold=0), [inputs], folder / f"{source} out")
    total = (time.perf_counter() - start) / _PICTURES
    return total, (before + timed(model_alone, device, 2)) / 2

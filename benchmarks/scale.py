"""Large data and large pictures: `python benchmarks/scale.py`.."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

from coco_like import write_coco_like
from measuring import command, in_fresh_process
from PIL import Image
from tabulate import tabulate

COCO_TRAIN = 118_000, 860_000


def load_ours(file: Path) -> float:
    from priorseg.data import open_dataset

    start = time.perf_counter()
    dataset = open_dataset(str(file), "train")
    seconds = time.perf_counter() - start
    assert dataset.records
    return seconds


def load_detectron2s(file: Path) -> float:
    from detectron2.data.datasets import load_coco_json

    start = time.perf_counter()
    records = load_coco_json(str(file), str(file.with_suffix("")), "coco_like")
    seconds = time.perf_counter() - start
    assert records
    return seconds


def loading(folder: Path) -> list[list[object]]:
    file, times, memory = write_coco_like(folder, *COCO_TRAIN), {}, {}
    for loader in [load_ours, load_detectron2s] * 3:
        seconds, memory[loader] = in_fresh_process(loader, file)
        times.setdefault(loader, []).append(seconds)
    names = {load_ours: "priorseg", load_detectron2s: "Detectron2"}
    return [
        [f"load COCO train's size, {names[x]}", statistics.median(times[x]), memory[x]]
        for x in names
    ]


def growth(folder: Path) -> list[list[object]]:
    """The first row is the command's start-up."""
    rows, sizes = [], [(1, 7), (2000, 14_000), (20_000, 140_000), (2000, 140_000)]
    for images, objects in sizes:
        file = write_coco_like(folder / f"{images}-{objects}", images, objects)
        rows.append(
            [
                f"check {images:,} images, {objects:,} objects",
                *command("check", file, "--sheet", folder / "sheet.jpg"),
            ]
        )
    return rows


def large_photo(folder: Path) -> list[list[object]]:
    from ours import picture, write_random_model

    Image.fromarray(picture(4000, 6000)).save(folder / "photo.jpg")
    rows = []
    for name in ("condinst_r50", "mask_rcnn_r50"):
        model, out = write_random_model(name, folder / f"{name}.pth"), folder / name
        costs = command("predict", model, folder / "photo.jpg", "--threshold", 0, "--out", out)
        count = len(json.loads((out / "predictions.json").read_text()))
        rows.append([f"predict and draw 6000x4000, {count} detections, {name}", *costs])
    return rows


def crowded_image(folder: Path) -> list[list[object]]:
    rows = []
    for objects in (100, 1000):
        file = write_coco_like(folder / str(objects), 1, objects)
        for name in ("condinst_r18", "mask_rcnn_r18", "yolox_s"):
            changes = "train.max_iter=2", "train.init_checkpoint=''", "--batch", 2
            costs = command(
                "train", name, *changes, "--data", file, "--out", folder / f"{name}-{objects}"
            )
            rows.append([f"train 2 steps of 2 images, {objects:,} objects each, {name}", *costs])
    return rows


if __name__ == "__main__":
    parts = {x.__name__: x for x in (loading, growth, large_photo, crowded_image)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    for part in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            table = tabulate(
                parts[part](Path(scratch)), [part, "Seconds", "Peak GB"], "github", ".2f"
            )
        print(table, end="\n\n", flush=True)

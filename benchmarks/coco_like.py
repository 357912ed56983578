"""Annotation files with the proportions of COCO's, of any size."""

import json
import os
from pathlib import Path

import numpy as np
from PIL import Image

HEIGHT, WIDTH = 480, 640


def write_coco_like(folder: Path, images: int, objects: int) -> Path:
    """As in COCO, an outline has about 28 points, a tenth have two parts, and 1% are crowds."""
    random = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    names = [f"{number:012d}.jpg" for number in range(images)]
    for number, name in enumerate(names):
        # Links keep the folder small. A file system allows only so many to one file.
        if number % 1000:
            os.link(folder / "images" / names[number // 1000 * 1000], folder / "images" / name)
        else:
            Image.new("RGB", (WIDTH, HEIGHT), "gray").save(folder / "images" / name)

    def polygon(center: np.ndarray, radii: np.ndarray) -> np.ndarray:
        angles = np.linspace(0, 2 * np.pi, random.integers(6, 46), endpoint=False)
        return (center + radii * np.stack([np.cos(angles), np.sin(angles)], axis=1)).round(2)

    def annotation(number: int) -> dict:
        radii = np.exp(random.uniform(np.log(4), np.log(100), 2))
        center = random.uniform(radii, np.array([WIDTH, HEIGHT]) - 2 * radii)
        parts = [polygon(center + part * radii, radii) for part in range(1 + (number % 10 == 1))]
        low, high = np.concatenate(parts).min(0), np.concatenate(parts).max(0)
        shape, box = [x.ravel().tolist() for x in parts], [*low, *(high - low).round(2)]
        if is_crowd := number % 100 == 99:
            runs = [100 * HEIGHT + 50, *[200, HEIGHT - 200] * 149, 200]
            shape = {"size": [HEIGHT, WIDTH], "counts": [*runs, HEIGHT * WIDTH - sum(runs)]}
            box = [100, 50, 150, 200]
        return {
            "segmentation": shape,
            "area": float(np.pi * radii.prod() * len(parts)),
            "iscrowd": int(is_crowd),
            "image_id": int(random.integers(images)),
            "bbox": box,
            "category_id": int(random.integers(1, 81)),
            "id": number + 1,
        }

    content = {
        "images": [
            {"id": number, "file_name": name, "height": HEIGHT, "width": WIDTH}
            for number, name in enumerate(names)
        ],
        "categories": [{"id": number, "name": f"class {number}"} for number in range(1, 81)],
        "annotations": [annotation(number) for number in range(objects)],
    }
    (folder / "images.json").write_text(json.dumps(content, separators=(",", ":")))
    return folder / "images.json"

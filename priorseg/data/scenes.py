"""Generated scenes with exact labels, for trying priorseg without any data."""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from priorseg.data import shapes
from priorseg.files import write_json

# Each class's outline, as the distances of evenly spaced corners from its centre.
_OUTLINES = {"disc": [1.0] * 24, "triangle": [1.2] * 3, "star": [1.2, 0.65] * 5}


def write_scenes(folder: Path, *, train: int, val: int, size: int = 96, seed: int = 0) -> None:
    """Writes `folder`/train.json and val.json, each with a folder of pictures named like it."""
    for number, (split, count) in enumerate({"train": train, "val": val}.items()):
        random = np.random.default_rng([seed, number])
        (folder / split).mkdir(parents=True, exist_ok=True)
        images = []
        annotations: list[dict[str, object]] = []
        for image_id in range(1, count + 1):
            picture, objects = draw_scene(random, size)
            name = f"{image_id:04}.png"
            picture.save(folder / split / name)
            images.append({"id": image_id, "file_name": name, "height": size, "width": size})
            for category, mask in objects:
                entry = {
                    "image_id": image_id,
                    "category_id": category,
                    "segmentation": shapes.encode(mask),
                }
                annotations.append({"id": len(annotations) + 1, **entry})
        categories = [{"id": i, "name": name} for i, name in enumerate(_OUTLINES, start=1)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        write_json(folder / f"{split}.json", content)


def draw_scene(
    random: np.random.Generator, size: int
) -> tuple[Image.Image, list[tuple[int, np.ndarray]]]:
    clouds = Image.fromarray(random.integers(20, 110, (4, 4, 3), dtype=np.uint8))
    picture = clouds.resize((size, size), Image.Resampling.BICUBIC)
    owners = Image.new("L", (size, size))
    placed: list[tuple[int, np.ndarray, float]] = []
    for _ in range(4):
        radius = random.uniform(0.13, 0.24) * size
        center = random.uniform(radius, size - radius, 2)
        if any(
            np.linalg.norm(center - other) < 0.85 * (radius + reach) for _, other, reach in placed
        ):
            continue
        kind = int(random.integers(len(_OUTLINES)))
        radii = radius * np.array(list(_OUTLINES.values())[kind])
        angles = 2 * np.pi * (np.arange(len(radii)) / len(radii) + random.random())
        directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        corners = (center + radii[:, None] * directions).ravel().tolist()
        # Each class has its own range of hues, so that a minute's training tells them apart.
        hue = (kind + random.uniform(0, 0.6)) / len(_OUTLINES)
        color = colorsys.hsv_to_rgb(hue, random.uniform(0.5, 0.9), random.uniform(190, 255))
        placed.append((kind + 1, center, radius))
        ImageDraw.Draw(picture).polygon(corners, fill=tuple(map(int, color)))
        ImageDraw.Draw(owners).polygon(corners, fill=len(placed))
    return picture, [(x[0], np.asarray(owners) == owner) for owner, x in enumerate(placed, start=1)]

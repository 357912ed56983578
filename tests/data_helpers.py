import json

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from priorseg.data import shapes

SQUARE = {
    "id": 0,
    "image_id": 0,
    "category_id": 7,
    "bbox": [4, 6, 10, 8],
    "segmentation": [[4, 6, 14, 6, 14, 14, 4, 14]],
}


def write_data(root, file="a.json", image="x.png", annotations=(SQUARE,), categories=((7, "box"),)):
    for path in (root / file, root / image):
        path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (30, 20)).save(root / image)
    content = {
        "images": [{"id": 0, "file_name": "x.png", "width": 30, "height": 20}],
        "annotations": list(annotations),
        "categories": [{"id": id_, "name": name} for id_, name in categories],
    }
    (root / file).write_text(json.dumps(content))
    return str(root / file)


def perfect_scores(metric, classes=None):
    for record in metric.dataset.records:
        objects = [x for x in record["annotations"] if not x["iscrowd"]]
        size = record["height"], record["width"]
        found = Instances(
            size,
            pred_boxes=Boxes(torch.tensor([x["bbox"] for x in objects])),
            scores=torch.ones(len(objects)),
        )
        names = [metric.dataset.classes[x["category_id"]] for x in objects]
        found.pred_classes = torch.tensor(
            [(classes or metric.dataset.classes).index(x) for x in names]
        )
        if objects and all("segmentation" in x for x in objects):
            masks = [shapes.decode(shapes.to_rle(x["segmentation"], *size)) for x in objects]
            found.pred_masks = torch.from_numpy(np.stack(masks) > 0)
        metric.process([record], [{"instances": found}])
    return metric.evaluate()


def masks_of(record):
    size = record["height"], record["width"]
    return [
        shapes.decode(shapes.to_rle(x["segmentation"], *size)) > 0 for x in record["annotations"]
    ]


def write_image(path, size=(20, 30), seed=None):
    """Noise, so that no two are copies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(list(str(path).encode()) if seed is None else seed)
    Image.fromarray(random.integers(256, size=(*size, 3), dtype=np.uint8)).save(path)


def write_file(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))

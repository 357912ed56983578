"""Scoring a file of COCO results, whichever program wrote it."""

import json
import math
from pathlib import Path

from priorseg.data import Dataset, open_dataset, shapes
from priorseg.data.coco import ById, id_key, read_coco
from priorseg.data.dataset import Record
from priorseg.data.objects import MALFORMED, checked_shape, explain, numbers
from priorseg.errors import UserError
from priorseg.evaluation.coco import COCOMetric, Entry
from priorseg.files import read_text
from priorseg.limits import MAX_COORDINATE


def read_results(
    file: Path, data: str, images: str | None, protocol: str, pictures: bool = False
) -> COCOMetric:
    """An entry's "file_name" and "category", as `priorseg predict` writes them, outrank its ids.

    Args:
        pictures: whether the data's image files are needed, which for scoring they are not.
    """
    if Path(data).suffix == ".json" and Path(data).is_file() and not pictures:
        dataset = read_coco(Path(data), find_images=False)
        dataset.findings.refuse_problems()
    else:
        dataset = open_dataset(data, "val", images)
    text = read_text(file)
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON ({error}).") from error
    if not isinstance(entries, list) or not all(isinstance(x, dict) for x in entries):
        raise UserError(f"{file} is neither a model nor a list of COCO results.")
    metric, reader = COCOMetric(dataset, protocol=protocol), _Reader(dataset)
    for number, entry in enumerate(entries, start=1):
        try:
            metric.results += reader.read(entry)
        except MALFORMED as error:
            raise UserError(f"{file}, result {number}: {explain(error)}") from error
    metric.has_masks = bool(entries) and all("segmentation" in x for x in metric.results)
    return metric


class _Reader:
    def __init__(self, dataset: Dataset) -> None:
        self.records, self.classes = dataset.records, {x: n for n, x in enumerate(dataset.classes)}
        self.images, self.categories = ById("image"), ById("category")
        self.categories.update({x: n for n, x in enumerate(dataset.category_ids)})
        self.sources: dict[int, str] = {}
        self.by_name: dict[str, list[int]] = {}
        for index, record in enumerate(dataset.records):
            self.images[id_key(record["image_id"])] = index
            self.by_name.setdefault(_parts(record["file_name"])[-1], []).append(index)

    def read(self, entry: Entry) -> list[Entry]:
        """Nothing for a class that the data lacks."""
        if "category" in entry and entry["category"] not in self.classes:
            return []
        category = self.classes.get(entry.get("category", ()))
        image = self._image(entry)
        result: Entry = {
            "image_id": image + 1,
            "category_id": self.categories[entry["category_id"]] if category is None else category,
            "score": float(entry["score"]),
        } | _geometry(entry, self.records[image])
        if len(result["bbox"]) != 4 or not math.isfinite(sum(result["bbox"]) + result["score"]):
            raise ValueError("its box is not four numbers, or its score not one")
        return [result]

    def _image(self, entry: Entry) -> int:
        if "file_name" not in entry:
            return self.images[entry["image_id"]]
        parts = _parts(entry["file_name"])[::-1]

        def shared(index: int) -> list[bool]:
            own = _parts(self.records[index]["file_name"])[::-1]
            return [x == y for x, y in zip(parts, own, strict=False)]

        if parts[0] not in self.by_name:
            raise ValueError(f"the data has no image {entry['file_name']}")
        index, name = max(self.by_name[parts[0]], key=shared), str(entry["file_name"])
        if self.sources.setdefault(index, name) != name:
            raise ValueError(
                f"both {self.sources[index]} and {name} could be one image of the data"
            )
        return index


def _parts(path: str) -> list[str]:
    return str(path).replace("\\", "/").split("/")


def _geometry(entry: Entry, record: Record) -> Entry:
    if not entry.get("segmentation"):
        return {"bbox": list(numbers(entry["bbox"]))}
    shape = checked_shape(entry["segmentation"], record)
    if not shape or (
        isinstance(shape, list) and not abs(shapes.extents([shape])).max() <= MAX_COORDINATE
    ):
        raise ValueError("its polygons enclose nothing, or a point is not near its image")
    rle = shapes.to_rle(shape, record["height"], record["width"])
    left, top, right, bottom = shapes.extent(rle)
    box = entry.get("bbox") or [left, top, right - left, bottom - top]
    return {"bbox": list(numbers(box)), "segmentation": rle}

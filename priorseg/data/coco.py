"""COCO json, as annotation tools write it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detectron2.structures import BoxMode

from priorseg.data import shapes
from priorseg.data.dataset import Dataset, Record
from priorseg.data.images import read_rgb
from priorseg.data.layouts import ImageFinder
from priorseg.errors import UserError
from priorseg.files import read_json

Entry = dict[str, Any]
# pycocotools walks every pixel of an outline, so a far-off point would exhaust its memory.
_MAX_COORDINATE = 1e6


def read_coco(file: Path, images: Path | None = None) -> Dataset:
    content = read_json(file)
    for key in ("images", "annotations", "categories"):
        entries = content.get(key) if isinstance(content, dict) else None
        if not isinstance(entries, list) or not all(isinstance(x, dict) for x in entries):
            raise UserError(f'{file} is not a COCO annotation file: it has no list of "{key}".')
    if not content["images"]:
        raise UserError(f"{file} lists no images.")
    names = _class_names(file, content)
    place = {str(category): index for index, category in enumerate(names)}
    finder = ImageFinder(file, images)

    records: dict[str, Record] = {}
    for entry in content["images"]:
        with _blaming(file, "image", entry):
            if _key(entry["id"]) in records:
                raise ValueError("another image has the same id")
            records[_key(entry["id"])] = _record(entry, finder)
    # Some tools flag every run-length mask as a crowd; a file of nothing but crowds means that.
    crowds_are_real = not all(_is_crowd(x) for x in content["annotations"])
    for entry in content["annotations"]:
        with _blaming(file, "annotation", entry):
            if _key(entry["image_id"]) not in records:
                raise ValueError(f"the file lists no image {entry['image_id']}")
            if _key(entry["category_id"]) not in place:
                raise ValueError(f"the file lists no category {entry['category_id']}")
            record = records[_key(entry["image_id"])]
            record["annotations"].append(
                _geometry(entry, record["height"], record["width"])
                | {
                    "category_id": place[_key(entry["category_id"])],
                    "iscrowd": int(crowds_are_real and _is_crowd(entry)),
                }
            )
    return Dataset(str(file), list(names.values()), list(names), list(records.values()))


def _key(identifier: object) -> str:
    """7, 7.0 and "7" are one id."""
    is_whole = isinstance(identifier, float) and identifier.is_integer()
    return f"{identifier:.0f}" if is_whole else str(identifier)


@contextmanager
def _blaming(file: Path, kind: str, entry: Entry) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{file}, {kind} {entry.get('id', 'without an id')}: {problem}") from error


def _class_names(file: Path, content: dict[str, list[Entry]]) -> dict[int, str]:
    """By category id, in its order, without the unused placeholders that tools add."""
    used = {_key(x.get("category_id")) for x in content["annotations"]}
    parents = {
        str(x.get("supercategory"))
        for x in content["categories"]
        if x.get("supercategory") != x.get("name")
    }
    names: dict[int, str] = {}
    for entry in content["categories"]:
        with _blaming(file, "category", entry):
            category, name = int(entry["id"]), str(entry["name"])
            if str(category) not in used and (name in parents or name.strip("_") == "background"):
                continue
            if category not in names and name in names.values():
                raise ValueError(f"another category is also named {name!r}; rename or merge them")
            if names.setdefault(category, name) != name:
                raise ValueError(f"it is named both {names[category]!r} and {name!r}")
    if not names:
        raise UserError(f"{file} lists no categories.")
    return dict(sorted(names.items()))


def _record(entry: Entry, finder: ImageFinder) -> Record:
    path = finder.find(str(entry["file_name"]))
    height, width = int(entry.get("height") or 0), int(entry.get("width") or 0)
    if min(height, width) <= 0:
        height, width = read_rgb(path).shape[:2]
    return {
        "file_name": path,
        "image_id": entry["id"],
        "height": height,
        "width": width,
        "annotations": [],
    }


def _is_crowd(entry: Entry) -> bool:
    return str(entry.get("iscrowd")).lower() in ("1", "1.0", "true")


def _geometry(entry: Entry, height: int, width: int) -> Entry:
    shape = _shape(entry.get("segmentation"), height, width)
    geometry: Entry = {"bbox_mode": BoxMode.XYXY_ABS}
    if entry.get("bbox"):
        x, y, box_width, box_height = _coordinates(entry["bbox"])
        if min(box_width, box_height) < 0 and shape is None:
            raise ValueError("its box has a negative width or height")
        geometry["bbox"] = [x, y, x + box_width, y + box_height]
    if shape is not None:
        geometry["segmentation"], tight = shape, shapes.extent(shape)
        if "bbox" not in geometry or _disagree(geometry["bbox"], tight):
            geometry["bbox"] = tight
    if "bbox" not in geometry:
        raise ValueError("it has neither a box nor a mask")
    if entry.get("area"):
        geometry["area"] = float(entry["area"])
    return geometry


def _shape(segmentation: Any, height: int, width: int) -> shapes.Shape | None:
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        if list(segmentation["size"]) != [height, width]:
            raise ValueError(
                f"its mask is {segmentation['size']}, but its image is {[height, width]}"
            )
        counts = segmentation["counts"]
        if isinstance(counts, list) and (sum(counts) != height * width or min(counts) < 0):
            raise ValueError("its mask's run lengths do not add up to its image")
        return shapes.to_rle(segmentation, height, width)
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    if any(len(polygon) % 2 for polygon in polygons):
        raise ValueError("a polygon has an odd count of coordinates")
    # Fewer than three points enclose nothing.
    return [_coordinates(polygon) for polygon in polygons if len(polygon) >= 6] or None


def _coordinates(values: list[Any]) -> list[float]:
    numbers = list(map(float, values))
    if not math.isfinite(sum(numbers)) or max(map(abs, numbers)) > _MAX_COORDINATE:
        raise ValueError("a coordinate is not a number, or is far outside any image")
    return numbers


def _disagree(box: list[float], tight: list[float]) -> bool:
    """By more than rounding: two pixels and a twentieth of the object."""
    slack = 2 + max(tight[2] - tight[0], tight[3] - tight[1]) / 20
    return any(abs(given - true) > slack for given, true in zip(box, tight, strict=True))

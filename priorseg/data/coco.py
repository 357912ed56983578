"""COCO json, as annotation tools write it."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from priorseg.data.dataset import Dataset, Record, new_record
from priorseg.data.finder import ImageFinder
from priorseg.data.findings import Findings
from priorseg.data.images import read_size
from priorseg.data.objects import MALFORMED, Objects, explain
from priorseg.errors import UserError
from priorseg.limits import MAX_JSON_BYTES, MAX_PIXELS

Entry = dict[str, Any]
_CROWD: tuple[object, ...] = (1, "1", "1.0", "true", "True")
_USUAL_CROWDS = 0.05  # COCO has 0.01


class _Annotation(msgspec.Struct, gc=False):
    id: Any = "without an id"
    image_id: Any = None
    category_id: Any = None
    iscrowd: Any = None
    area: Any = None
    bbox: Any = None
    attributes: msgspec.Raw = msgspec.Raw(b"null")
    # Outlines are most of a file. Left as text until their turn, they never fill the memory.
    segmentation: msgspec.Raw = msgspec.Raw(b"null")


class _File(msgspec.Struct):
    images: list[Entry]
    annotations: list[_Annotation]
    categories: list[Entry]


def read_coco(file: Path, images: Path | None = None, find_images: bool = True) -> Dataset:
    if file.stat().st_size > MAX_JSON_BYTES:
        raise UserError(f"{file} is over the limit of {MAX_JSON_BYTES >> 30} GB. Split it.")
    try:
        content = _parse(np.memmap(file, mode="r").data)
    except msgspec.ValidationError as error:
        raise UserError(
            f'{file} is not a COCO annotation file, with lists of "images", "annotations" and '
            f'"categories" ({error}).'
        ) from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON ({error}). Export it again.") from error
    if not (content.images and content.categories):
        raise UserError(f"{file} lists no {'categories' if content.images else 'images'}.")
    finder = ImageFinder(file, images)
    dataset = _Reader(file, finder.find if find_images else str).read(content)
    if finder.moved:
        dataset.findings.warnings["images are found in other folders than named"] = finder.moved
    return dataset


def _parse(text: memoryview) -> _File:
    try:
        return msgspec.json.decode(text, type=_File)
    except ValueError:
        # Tools written in Python put NaN in a file, which must be traced to its annotation.
        return msgspec.json.decode(msgspec.json.encode(json.loads(bytes(text))), type=_File)


class ById(dict[Any, Any]):
    """7, 7.0 and "7" are one id."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __missing__(self, identifier: object) -> Any:
        if id_key(identifier) not in self:
            raise ValueError(f"the file lists no {self.kind} {identifier}")
        return self[id_key(identifier)]


def id_key(identifier: Any) -> Any:
    if isinstance(identifier, str) and identifier.removeprefix("-").isdecimal():
        return int(identifier)
    return identifier if isinstance(identifier, int | float) else str(identifier)


class _Reader:
    def __init__(self, file: Path, find: Callable[[str], str]) -> None:
        self.file, self.find, self.findings = file, find, Findings()

    def read(self, content: _File) -> Dataset:
        ids, places = self._classes(content.categories, content.annotations)
        records = self._records(content.images)
        self._add_objects(content.annotations, records, places)
        found = [x for x in records.values() if x is not None]
        return Dataset(str(self.file), list(ids), list(ids.values()), found, self.findings)

    def _blame(self, kind: str, name: object, error: Exception) -> None:
        self.findings.problems.append(f"{self.file}, {kind} {name}: {explain(error)}")

    def _classes(
        self, categories: list[Entry], annotations: list[_Annotation]
    ) -> tuple[dict[str, int], ById]:
        """Each class's id by its name, in the ids' order; and each category's place among them."""
        used = {id_key(x.category_id) for x in annotations}
        listed = self._listed(categories)
        parents = {str(x.get("supercategory")) for x in categories}
        parents -= {
            str(x.get("name")) for x in categories if x.get("supercategory") == x.get("name")
        }
        names_in_use = {name for key, (name, _) in listed.items() if key in used}
        ids: dict[str, int] = {}
        for key, (name, parent) in sorted(listed.items()):
            place = f"{self.file}, category {key} ({name})"
            is_filler = name in parents or name in names_in_use or name.strip("_") == "background"
            if key not in used and is_filler:
                self.findings.repairs["unused placeholder categories are left out"].append(place)
            elif ids.setdefault(name, key) != key:
                if listed[ids[name]][1] != parent and key in used:
                    self.findings.problems.append(
                        f"{place}: category {ids[name]} has the same name under another "
                        "supercategory; rename or merge them"
                    )
                self.findings.repairs["categories of one name are merged"].append(place)
        places, order = ById("category"), {name: index for index, name in enumerate(ids)}
        places.update({key: order[name] for key, (name, _) in listed.items() if name in ids})
        return ids, places

    def _listed(self, categories: list[Entry]) -> dict[int, tuple[str, Any]]:
        """Each category's name and supercategory."""
        listed: dict[int, tuple[str, Any]] = {}
        for entry in categories:
            try:
                key, name = id_key(entry["id"]), entry["name"]
                if isinstance(key, str) or key != int(key) or abs(key) >= 2**63:
                    raise ValueError("its id is not a whole number")
                if not isinstance(name, str | int | float):
                    raise ValueError("its name is not text")
                first, _ = listed.setdefault(int(key), (str(name), entry.get("supercategory")))
                if first != str(name):
                    raise ValueError(f"it is named both {first!r} and {name!r}")
            except MALFORMED as error:
                self._blame("category", entry.get("id", "without an id"), error)
        return listed

    def _records(self, images: list[Entry]) -> ById:
        """An image with a problem is None, so that its objects add no more."""
        records = ById("image")
        users: dict[str, Entry] = {}
        for entry in images:
            try:
                key = id_key(entry["id"])
                if isinstance(entry["id"], list | dict):
                    raise ValueError("its id is neither a number nor text")
                if key in records:
                    raise ValueError("another image has the same id")
                records[key] = None
                record = self._record(entry)
                first = users.setdefault(record["file_name"], entry)
                if first["file_name"] != entry["file_name"]:
                    raise ValueError(
                        f"{entry['file_name']} and {first['file_name']} are both found as "
                        f"{record['file_name']}. Put the images in their folders."
                    )
                records[key] = record
            except MALFORMED as error:
                self._blame("image", entry.get("id", "without an id"), error)
        return records

    def _record(self, entry: Entry) -> Record:
        path = self.find(str(entry["file_name"]))
        size = int(float(entry.get("height") or 0)), int(float(entry.get("width") or 0))
        if min(size) <= 0:
            size = read_size(path)
            self.findings.repairs["missing sizes are read from the images"].append(path)
        if size[0] * size[1] > MAX_PIXELS:
            raise ValueError(f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels")
        return new_record(path, entry["id"], size)

    def _add_objects(self, entries: list[_Annotation], records: ById, places: ById) -> None:
        # Some tools flag every run-length mask as a crowd; a file of nothing but crowds means that.
        crowds, count = _CROWD, sum([x.iscrowd in _CROWD for x in entries if x.iscrowd])
        if entries and count == len(entries):
            crowds = ()
            what = "every annotation is flagged as a crowd, so none is taken as one"
            self.findings.repairs[what].append(str(self.file))
        elif count and all(map(_is_cvats, entries)):
            crowds, what = (), "CVAT flags each painted mask as a crowd, so none is taken as one"
            self.findings.repairs[what].append(str(self.file))
        elif count > _USUAL_CROWDS * len(entries):
            what = (
                "many objects are crowds, which are not trained on; if they are not, set iscrowd 0"
            )
            self.findings.warnings[what].append(f"{self.file}, {count} of {len(entries)}")
        objects, decode = Objects(str(self.file), self.findings), msgspec.json.Decoder().decode
        entries.reverse()
        while entries:
            entry = entries.pop()  # Its memory goes to the objects, which is quicker than fresh.
            try:
                box = _corners(entry.bbox) if entry.bbox else None
                annotation = {
                    "id": entry.id,
                    "category_id": places[entry.category_id],
                    "iscrowd": int(entry.iscrowd in crowds),
                }
                if (area := entry.area) and 0 < (area := float(area)) < math.inf:
                    annotation["area"] = area
                if (record := records[entry.image_id]) is not None:
                    objects.add(record, annotation, box, decode(entry.segmentation))
            except MALFORMED as error:
                self._blame("annotation", entry.id, error)
        objects.finish()


def _is_cvats(entry: _Annotation) -> bool:
    return b'"occluded"' in bytes(entry.attributes)


def _corners(box: list[Any]) -> list[float]:
    if not isinstance(box, list) or len(box) != 4 or None in box:
        raise ValueError("its bbox is not four numbers")
    x, y, width, height = map(float, box)
    return [x, y, x + width, y + height]

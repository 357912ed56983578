"""YOLO's labels: a text file an image, with a line for each box or polygon."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from priorseg.data.dataset import Dataset, Record, locate, new_record
from priorseg.data.findings import Findings
from priorseg.data.images import IMAGE_SUFFIXES, files_below, read_size
from priorseg.data.layouts import by_split
from priorseg.data.objects import MALFORMED, Objects, explain, numbers
from priorseg.errors import UserError
from priorseg.files import read_text

# Coordinates are shares of the image. Far past 1, they are pixels.
_LARGEST_SHARE = 2
_NOT_LABELS = {"classes.txt", "labels.txt"}


class YoloSource:
    """A data.yaml; or a classes.txt beside images/ and labels/."""

    def __init__(self, file: Path) -> None:
        self.file, self.folder = file, file.parent
        self.settings = _settings(file)
        self.classes = self._classes()
        self.absent: str | None = None

    @staticmethod
    def file_in(folder: Path) -> Path | None:
        files = [x for x in sorted(folder.glob("[!.]*")) if x.suffix in (".yaml", ".yml")]
        files = [x for x in files if b"names" in x.read_bytes().replace(b"\0", b"")]
        files = [x for x in files if x.stem in ("data", "dataset")] or files
        if len(files) > 1:
            raise UserError(f"{folder} has both {files[0].name} and {files[1].name}. Name one.")
        if not files and (folder / "classes.txt").is_file() and any(folder.glob("labels/**/*.txt")):
            return folder / "classes.txt"
        return files[0] if files else None

    def splits(self) -> dict[str, list[Path]]:
        """Each split's folders of images, and lists of them."""
        found = {}
        for split, keys in {"train": ["train"], "val": ["val", "valid"], "test": ["test"]}.items():
            given = [x for key in keys for x in _entries(self.settings.get(key))]
            paths = [self._find(x) for x in given]
            # Tools name a validation and a test split even where they wrote none.
            if any(paths) or (given and split == "train"):
                for entry, path in zip(given, paths, strict=True):
                    if path is None:
                        raise UserError(f"{self.file}: {split} is {entry}, which is not there.")
                found[split] = [x for x in paths if x]
            elif given and split == "val":
                self.absent = f"{self.file}: {given[0]}"
        if not found:
            folders = [*self.folder.glob("*/images"), *self.folder.glob("images/*/")]
            named = {key: [x] for key, x in by_split(self.folder, folders).items()}
            return named or {"all": [self.folder / "images"]}
        return found

    def read(self, split: str, paths: Iterable[Path]) -> Dataset:
        findings, records = Findings(), []
        objects, name = Objects(str(self.file), findings), f"{self.file} ({split})"
        images = list(dict.fromkeys(x for path in paths for x in self._images(path, findings)))
        labels = [_label_file(x) for x in images]
        if not images:
            raise UserError(f"{name} has no images.")
        if not any(x.is_file() for x in labels):
            raise UserError(f"{name} has no labels: that of {images[0]} would be {labels[0]}.")
        if self.absent:
            findings.warnings["the validation split that is named is not there"].append(self.absent)
        uses = Counter(labels)
        for number, (image, label) in enumerate(zip(images, labels, strict=True), start=1):
            try:
                record = new_record(str(image), number, read_size(image), label_file=str(label))
                records.append(record)
                if not label.is_file():
                    what = "images without a file of labels are taken to be empty"
                    findings.warnings[what].append(str(image))
                elif uses[label] > 1:
                    raise UserError(f"{label} could be for {image} or its namesake. Rename one.")
                else:
                    self._add_objects(read_text(label), record, objects)
            except UserError as error:
                findings.problems.append(str(error))
        objects.finish()
        return Dataset(name, list(self.classes.values()), list(self.classes), records, findings)

    def _classes(self) -> dict[int, str]:
        names = self.settings.get("names")
        try:
            pairs = names.items() if isinstance(names, dict) else enumerate(names)  # type: ignore[arg-type]
            classes = dict(sorted((int(index), name) for index, name in pairs))
        except (TypeError, ValueError):
            classes = {}
        if isinstance(names, str) or {type(x) for x in classes.values()} != {str}:
            raise UserError(f"{self.file} has no list of class `names`.")
        if (most := Counter(classes.values()).most_common(1)[0])[1] > 1:
            raise UserError(f"{self.file} names two classes {most[0]!r}. Rename one.")
        return classes

    def _find(self, entry: str) -> Path | None:
        """A path is often written for another machine, so its ever shorter ends are tried too."""
        written = Path(entry.replace("\\", "/"))
        root = self.folder / str(self.settings.get("path") or "").replace("\\", "/")
        parts = [x for x in written.parts if x not in ("/", "..")]
        # A bare "images" is not the end of "valid/images": it may be every split's.
        ends = [Path(*parts[first:]) for first in range(len(parts))]
        ends = [x for x in ends if x != Path("images") or len(ends) == 1]
        here = [self.folder / x for x in ends]
        # Roboflow writes ../train/images for a folder beside the file.
        first = here[:1] if root == self.folder and written.parts[:1] == ("..",) else []
        places = [*first, root / written, self.folder / written, *here]
        return next((Path(os.path.abspath(x)) for x in places if os.path.exists(x)), None)

    def _images(self, path: Path, findings: Findings) -> list[Path]:
        if path.is_file():
            lines = [x.strip() for x in read_text(path).splitlines() if x.strip()]
            found = {
                x: path.parent / x if os.path.isfile(path.parent / x) else self._find(x)
                for x in lines
            }
            findings.problems += [f"{path}: {x} is not there." for x, y in found.items() if not y]
            return [x for x in found.values() if x]
        images = files_below(path, IMAGE_SUFFIXES)
        expected = {_label_file(x) for x in images}
        for folder in sorted({x.parent for x in expected}):
            findings.problems += [
                f"{x} has no image in {path}. Add the image, or remove its labels."
                for x in sorted(folder.glob("[!.]*.txt"))
                if x not in expected and x.name not in _NOT_LABELS and folder != self.folder
            ]
        return images

    def _add_objects(self, text: str, record: Record, objects: Objects) -> None:
        places, seen = {key: index for index, key in enumerate(self.classes)}, set()
        for number, line in enumerate(text.splitlines(), start=1):
            words, annotation = tuple(line.split()), {"id": number, "iscrowd": 0}
            place = locate(objects.source, record, annotation)
            try:
                if words in seen:
                    objects.findings.repairs["repeated lines are left out"].append(place)
                elif words:
                    seen.add(words)
                    category, *shares = numbers(list(words))
                    if category not in places:
                        raise ValueError(f"{self.file.name} names no class {words[0]}")
                    annotation["category_id"] = places[int(category)]
                    objects.add(record, annotation, *self._geometry(shares, record))
            except MALFORMED as error:
                objects.findings.problems.append(f"{place}: {explain(error)}")

    def _geometry(self, shares: list[float], record: Record) -> tuple[list[float] | None, Any]:
        """A box or a polygon, in pixels."""
        if "kpt_shape" in self.settings:
            shares = shares[:4]
        if len(shares) < 4 or len(shares) % 2:
            raise ValueError(
                f"it has {len(shares)} numbers after its class, not the 4 of a box or an x and "
                "a y for each point of a polygon"
            )
        if max(map(abs, shares)) > _LARGEST_SHARE:
            raise ValueError("its coordinates must be shares of the image, from 0 to 1")
        sides = record["width"], record["height"]
        pixels = [share * sides[index % 2] for index, share in enumerate(shares)]
        if len(pixels) > 4:
            return None, [pixels]
        x, y, width, height = pixels
        return [x - width / 2, y - height / 2, x + width / 2, y + height / 2], None


def class_lines(file: Path) -> list[str]:
    return [x.strip() for x in read_text(file).strip().splitlines()]


def _settings(file: Path) -> dict[str, Any]:
    if file.suffix == ".txt":
        return {"names": class_lines(file)}
    try:
        # This loader leaves all values as text, so that a class named "no" or "007" stays so.
        settings = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{file} is not valid YAML: {error}") from error
    return settings if isinstance(settings, dict) else {}


def _entries(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [x for x in values if isinstance(x, str) and x not in ("", "null", "~", "None")]


def _label_file(image: Path) -> Path:
    """In labels/, in place of the last images/ of the path; else beside the image."""
    beside = image.with_suffix(".txt")
    before, found, after = str(beside).rpartition(f"{os.sep}images{os.sep}")
    apart = Path(before, "labels", after)
    return apart if found and (apart.is_file() or not beside.is_file()) else beside

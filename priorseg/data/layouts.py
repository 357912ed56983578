"""Where a data set's folder keeps its splits, and where an annotation file's images are."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from priorseg.errors import UserError

_SPLIT_WORDS = (r"train(ing)?(set)?", r"val(id|idation)?(set)?", r"test(ing)?(set)?")


def annotation_file(folder: Path, split: str | None) -> Path | None:
    """The json of "train", of "val", or of no split, at most one folder down.

    A test split stands in for val.
    """
    files = [
        x for x in sorted([*folder.glob("*.json"), *folder.glob("*/*.json")]) if x.name[0] != "."
    ]

    def named(words: str) -> list[Path]:
        word = re.compile(rf"(?<![a-z]){words}(?![a-z])")
        return [x for x in files if word.search(str(x.relative_to(folder)).lower())]

    train, val, test = map(named, _SPLIT_WORDS)
    unnamed = [x for x in files if x not in (*train, *val, *test)]
    found = {"train": train, "val": val or test, None: unnamed}[split]
    # COCO's own folder also holds captions and keypoints.
    for usual in ("instances", "annotations"):
        found = [x for x in found if usual in x.name] or found
    if len(found) > 1:
        raise UserError(
            f"{folder} has several files that could be the one meant: "
            f"{', '.join(str(x.relative_to(folder)) for x in found[:5])}. Name one of them."
        )
    return found[0] if found else None


class ImageFinder:
    """Looks in the folder named like the json, then anywhere below the json's own folder."""

    def __init__(self, file: Path, images: Path | None) -> None:
        beside = file.parent.parent if file.parent.name == "annotations" else file.parent
        self.root = images or beside
        # COCO-minitrain is a part of train2017.
        split = file.stem.rpartition("_")[2].replace("minitrain", "train")
        named = [self.root / file.stem, self.root / split]
        folders = [*named, self.root / "images" / named[1].name, self.root]
        self.folders = [str(folder) for folder in folders if folder.is_dir()]

    def find(self, name: str) -> str:
        written = PurePosixPath(name.replace("\\", "/"))
        for folder in self.folders:
            if os.path.isfile(path := os.path.join(folder, written)):
                return path
        matches = self._by_base_name.get(written.name, [])
        for ending in (
            f"/{written}",
            *(f"{folder}/{written.name}" for folder in self.folders[:-1]),
        ):
            matches = [x for x in matches if x.endswith(ending)] or matches
        if len(matches) == 1:
            return matches[0]
        problem = f"could be {' or '.join(matches[:3])}" if matches else f"is not below {self.root}"
        raise UserError(f"{name} {problem}. Name the images' folder with --images.")

    @cached_property
    def _by_base_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for folder, _, names in os.walk(self.root):
            for name in names:
                index[name].append(Path(folder, name).as_posix())
        return index

"""Finding the images that an annotation file names."""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from priorseg.data.images import walk
from priorseg.data.layouts import split_of
from priorseg.errors import UserError


class ImageFinder:
    """Looks in the folder named like the json, then anywhere below the json's own folder."""

    def __init__(self, file: Path, images: Path | None) -> None:
        beside = file.parent.parent if file.parent.name.lower() == "annotations" else file.parent
        self.root, self.split = images or beside, split_of(file.stem)
        # COCO-minitrain is a part of train2017.
        split = file.stem.rpartition("_")[2].replace("minitrain", "train")
        named = [self.root / file.stem, self.root / split, self.root / "images" / split]
        self.own_folders = [str(folder) for folder in named if folder.is_dir()]
        self.moved: list[str] = []  # found in a folder of another name
        self.folders = [*self.own_folders, str(self.root)]

    def find(self, name: str) -> str:
        written = name.replace("\\", "/").removeprefix("./")
        for folder in self.folders:
            if os.path.isfile(path := os.path.join(folder, written)):
                return path
        matches = self._search(written) or self._search(unquote(written))
        if len(matches) == 1:
            folder, found = _folded(Path(written).parent.name), Path(matches[0]).parent
            if folder and folder != _folded(found.name):
                self.moved.append(f"{name} as {matches[0]}")
            return matches[0]
        problem = f"could be {' or '.join(matches[:3])}" if matches else f"is not below {self.root}"
        raise UserError(f"{name} {problem}. Name the images' folder with --images.")

    def _search(self, written: str) -> list[str]:
        """The files whose paths end in the most of `written`'s parts."""
        parts, matches = written.split("/"), []
        for count in range(1, len(parts) + 1):
            if not (longer := self._by_ending.get(_folded("/".join(parts[-count:])))):
                break
            matches = longer
        exact = [x for x in matches if x.endswith(f"/{parts[-1]}")] or matches
        own = [x for x in exact if x.startswith(tuple(f"{y}/" for y in self.own_folders))]
        if own or not (self.own_folders and self.split):
            return own or exact
        # Where each split has a folder, a namesake in another's is another picture.
        allowed = (None, self.split, split_of(written))
        return [x for x in exact if split_of(os.path.relpath(Path(x).parent, self.root)) in allowed]

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for file in walk(self.root):
            parts = file.parts[len(self.root.parts) - 1 :]
            for first in range(len(parts)):
                index[_folded("/".join(parts[first:]))].append(str(file))
        return index


def _folded(name: str) -> str:
    """As Windows and macOS compare names."""
    return unicodedata.normalize("NFC", name).casefold()

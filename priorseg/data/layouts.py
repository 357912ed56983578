"""Which split a file or a folder is for, going by its name."""

import mmap
import re
from collections.abc import Iterable
from pathlib import Path

from priorseg.data.images import is_hidden
from priorseg.errors import UserError

_SPLIT_WORDS = {"train": "train(ing)?", "val": "(val(id|idation)?|eval)", "test": "test(ing)?"}
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "labels_")


def split_of(name: str) -> str | None:
    """One of "train", "val" and "test"; the last part of a path that says one decides."""
    for part in reversed(re.sub("([a-z])([A-Z])", r"\1_\2", name).lower().split("/")):
        for split, word in _SPLIT_WORDS.items():
            if re.search(rf"(?<![a-z]){word}(set)?(?![a-z])", part):
                return split
    return None


def by_split(folder: Path, paths: Iterable[Path]) -> dict[str, Path]:
    """The one path for each split that has any. A lone unnamed one is "all"."""
    groups: dict[str | None, list[Path]] = {}
    for path in paths:
        groups.setdefault(split_of(path.relative_to(folder).as_posix()), []).append(path)
    # Beside "train", an unnamed file is the whole that was split, or no data set at all.
    if unnamed := groups.pop(None, None):
        groups.setdefault("train" if groups else "all", unnamed)
    chosen = {}
    for split in (x for x in ("all", *_SPLIT_WORDS) if x in groups):
        found = groups[split]
        # COCO's own folder also holds captions and keypoints.
        found = [x for x in found if not x.name.startswith(_OTHER_TASKS)] or found
        if len(found) == 1:
            chosen[split] = found[0]
        elif split != "test" or "val" not in groups:
            raise UserError(
                f"{folder} has several files that could be the one meant: "
                f"{', '.join(str(x.relative_to(folder)) for x in found[:5])}. Name one of them."
            )
    return chosen


def coco_files(folder: Path) -> list[Path]:
    """The json files, at most one folder down, that may hold annotations."""
    files = [
        x
        for x in sorted([*folder.glob("*.json"), *folder.glob("*/*.json")])
        if x.is_file() and not any(map(is_hidden, x.relative_to(folder).parts))
    ]
    return [x for x in files if _mentions_annotations(x)]


def _mentions_annotations(file: Path) -> bool:
    if file.name.startswith("image_info_"):  # COCO's test split, which has no labels
        return False
    if "annotations" in file.name or not file.stat().st_size:
        return True
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
        # One that is cut short must still be found, so that it is refused and not passed over.
        words = ['"file_name"', '"annotations"'] if split_of(file.stem) else ['"annotations"']
        return any(text.find(x.encode(y)) >= 0 for y in ("utf-8", "utf-16-le") for x in words)

"""A validation split for data that has none."""

import hashlib
import os
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from priorseg.data.dataset import Dataset, Record

_MOST_HELD_OUT = 2000


def hold_out(dataset: Dataset, share: float, seed: int) -> dict[str, Dataset]:
    """The "train" and "val" parts. A class's last image stays in training, so "val" may be empty.

    Copies of one picture stay together, or the model would be scored on what it had learnt.
    """
    groups = _copies_together(dataset.records)
    # An image's place in the order is its own, so adding others hardly changes who is held out.
    groups.sort(key=lambda group: min(_digest(seed, _name(x)) for x in group))
    left = Counter(x for group in groups for x in _classes(group))
    wanted = min(max(round(share * len(dataset.records)), 1), _MOST_HELD_OUT)
    held: set[int] = set()
    for group in groups:
        classes = _classes(group)
        # The first to go has objects, so that there is something to score.
        if len(held) < wanted and (held or classes) and all(left[x] > 1 for x in classes):
            held.update(map(id, group))
            left.subtract(classes)
    parts = {
        split: [x for x in dataset.records if (id(x) in held) == (split == "val")]
        for split in ("train", "val")
    }
    return {split: replace(dataset, records=records) for split, records in parts.items()}


def fingerprints(dataset: Dataset) -> list[str]:
    """One for each image, which stays the same wherever its folder goes."""
    return [_digest(_name(x), os.path.getsize(x["file_name"])) for x in dataset.records]


def _name(record: Record) -> str:
    return os.path.basename(record["file_name"])


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]


def source_name(image: str) -> str | None:
    """Roboflow names a picture's augmented copies NAME.rf.HASH.jpg."""
    name, found, _ = os.path.basename(image).partition(".rf.")
    return name if found else None


def _copies_together(records: list[Record]) -> list[list[Record]]:
    sizes = [os.path.getsize(x["file_name"]) for x in records]
    counts, groups = Counter(sizes), defaultdict(list)
    for record, size in zip(records, sizes, strict=True):
        key: object = source_name(record["file_name"]) or size
        if key == size and counts[size] > 1:
            key = hashlib.sha256(Path(record["file_name"]).read_bytes()).digest()
        groups[key].append(record)
    return list(groups.values())


def _classes(group: list[Record]) -> set[int]:
    return {a["category_id"] for x in group for a in x["annotations"] if not a["iscrowd"]}

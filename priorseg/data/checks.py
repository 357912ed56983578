"""The checks that `priorseg check` reports and `priorseg train` runs first."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

from detectron2.utils import comm

from priorseg.console import progress
from priorseg.data.dataset import Dataset
from priorseg.data.findings import Findings
from priorseg.data.holdout import source_name
from priorseg.data.images import read_preview, size_problem
from priorseg.data.mapper import mirrored_classes
from priorseg.errors import UserError

SHARED = "images are in two splits, which flatters the scores"
_NEARLY_BLACK = 16


class _Picture(NamedTuple):
    size: tuple[int, int]
    digest: bytes
    is_dark: bool


def check_splits(splits: Mapping[str, Dataset]) -> Findings:
    """What the readers found, and what shows once every image is decoded. All ranks call it."""
    findings = Findings()
    pictures = _decode([x["file_name"] for data in splits.values() for x in data.records])
    copies: dict[object, list[tuple[str, str]]] = defaultdict(list)
    for split, dataset in splits.items():
        findings.add(dataset.findings)
        for record in dataset.records:
            file, annotated = record["file_name"], (record["height"], record["width"])
            if isinstance(picture := pictures[file], str):
                findings.problems.append(picture)
                continue
            if problem := size_problem(file, picture.size, annotated):
                findings.problems.append(f"{dataset.name}: {problem}")
            if picture.is_dark:
                what = "images are nearly black, as 12-bit pixels are in a 16-bit file"
                findings.warnings[what].append(file)
            copies[source_name(file) or picture.digest].append((split, file))
    findings.warnings.update(_shared(copies))
    findings.warnings.update(_class_warnings(splits))
    return findings


def _shared(copies: Mapping[object, list[tuple[str, str]]]) -> dict[str, list[str]]:
    groups = [dict(reversed(x)) for x in copies.values()]
    places = [
        " = ".join(f"{file} ({split})" for split, file in sorted(x.items()))
        for x in groups
        if len(x) > 1
    ]
    return {SHARED: places} if places else {}


def _class_warnings(splits: Mapping[str, Dataset]) -> dict[str, list[str]]:
    if (first := next((x for x in ("train", "all") if x in splits), None)) is None:
        return {}
    used = {
        split: {x.classes[a["category_id"]] for _, a in x.objects()} for split, x in splits.items()
    }
    classes, twins = splits[first].classes, mirrored_classes(splits[first].classes)
    warnings = {
        "classes have no object to train on": sorted(set(chain(*used.values())) - used[first]),
        "classes name a side but have no twin, so a flip mislabels them": [
            name
            for index, name in enumerate(classes)
            if index not in twins and re.search("(?<![a-z])(left|right)(?![a-z])", name.lower())
        ],
    }
    return {what: names for what, names in warnings.items() if names}


def _decode(files: list[str]) -> dict[str, _Picture | str]:
    """Each file's facts, or what is wrong with it. The ranks share the work."""
    own = list(dict.fromkeys(files))[comm.get_rank() :: comm.get_world_size()]
    with ThreadPoolExecutor() as pool:
        try:
            results = pool.map(_facts, own)
            bar = progress(results, description="Checking images", total=len(own), delay=2)
            facts = dict(zip(own, bar, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
    return {file: x for share in comm.all_gather(facts) for file, x in share.items()}


def _facts(file: str) -> _Picture | str:
    try:
        pixels, size = read_preview(file)
    except UserError as error:
        return str(error)
    return _Picture(size, hashlib.sha256(pixels).digest(), 0 < pixels.max() < _NEARLY_BLACK)

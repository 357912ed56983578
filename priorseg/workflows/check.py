"""`priorseg check`: what a data set holds, what is wrong with it, and how a model will see it."""

from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import instantiate
from detectron2.data import transforms as T
from omegaconf import DictConfig
from tabulate import tabulate

from priorseg.config.levels import foreground_share, levels_of
from priorseg.config.recipe import fit_recipe
from priorseg.data import Dataset, shapes
from priorseg.data.checks import check_splits
from priorseg.data.findings import Findings
from priorseg.data.sources import read_split, splits
from priorseg.errors import UserError
from priorseg.priors import GADA
from priorseg.workflows.contact_sheet import write_contact_sheet

Facts = dict[str, Any]


def check(
    data: str, val: str | None, images: str | None, cfg: DictConfig, sheet: Path
) -> tuple[Facts, Findings]:
    """The counts are over all splits. `cfg` gives the size, the levels and the augmentations."""
    datasets, unreadable = _read(data, val, images)
    findings = check_splits(datasets)
    findings.problems[:0] = unreadable
    trained_on = next(iter(datasets.values()), None)
    if cfg.train.get("recipe") and trained_on and any(trained_on.objects()):
        fit_recipe(cfg := deepcopy(cfg), trained_on, processes=1)
    parts = {split: _describe(x, cfg) for split, x in datasets.items()}
    if unmasked := [x for dataset in datasets.values() for x in dataset.without_masks()]:
        findings.warnings["objects have no mask, so only a detector can train"] = unmasked
    facts: Facts = {
        "outcome": "refuse" if findings.problems else "ok",
        "classes": list(dict.fromkeys(x for dataset in datasets.values() for x in dataset.classes)),
        **{
            key: sum(x[key] for x in parts.values())
            for key in ("images", "empty_images", "instances", "crowds", "mask_area")
        },
        "splits": parts,
        "problems": findings.problems,
        "repairs": findings.repairs,
        "warnings": findings.warnings,
    }
    is_drawn = bool(datasets) and write_contact_sheet(next(iter(datasets.values())), cfg, sheet)
    return facts | {"contact_sheet": str(sheet) if is_drawn else None}, findings


def format_report(facts: Facts, findings: Findings) -> str:
    parts = facts["splits"]

    def table(title: str, columns: dict[str, dict[str, int]]) -> str:
        names = dict.fromkeys(name for column in columns.values() for name in column)
        rows = [[name, *(x.get(name, 0) for x in columns.values())] for name in names]
        return tabulate(rows, [title, *columns], disable_numparse=[0]) if rows else ""

    counted = ("images", "empty_images", "instances", "crowds", "most_in_an_image")
    counts = {
        split: {key.replace("_", " "): x[key] for key in counted} for split, x in parts.items()
    }
    sections = [
        table("", counts),
        table("Class", {split: x["by_class"] for split, x in parts.items()}),
        table("Level", {split: x["by_level"] for split, x in parts.items()}),
        "\n".join(
            f"{x['foreground_share']:.2%} of the points are foreground in {split}."
            for split, x in parts.items()
        ),
        "\n".join(findings.notes()),
        facts["contact_sheet"]
        and f"The labels, as given and as augmented: {facts['contact_sheet']}",
        "" if findings.problems else "No problems found.",
    ]
    return "\n\n".join(x for x in sections if x)


def _read(data: str, val: str | None, images: str | None) -> tuple[dict[str, Dataset], list[str]]:
    readers, datasets, unreadable = {}, {}, []
    try:
        readers = splits(data, images)
        if val is not None:
            readers = {
                "train": partial(read_split, data, "train", images),
                "val": partial(read_split, val, "val", images),
            }
    except UserError as error:
        unreadable.append(str(error))
    for split, read in readers.items():
        try:
            datasets[split] = read()
        except UserError as error:
            unreadable.append(str(error))
    return datasets, unreadable


def _describe(dataset: Dataset, cfg: DictConfig) -> Facts:
    objects, levels, scale = list(dataset.objects()), levels_of(cfg.model), _test_scale(cfg)
    classes = Counter(x["category_id"] for _, x in objects)
    return {
        "source": dataset.name,
        "images": len(dataset.records),
        "empty_images": sum(not x["annotations"] for x in dataset.records),
        "instances": len(objects),
        "crowds": sum(len(x["annotations"]) for x in dataset.records) - len(objects),
        "most_in_an_image": dataset.most_objects(),
        "mask_area": sum(
            shapes.area(x["segmentation"], record["height"], record["width"])
            for record, x in objects
            if "segmentation" in x
        ),
        "by_class": {name: classes[index] for index, name in enumerate(dataset.classes)},
        "by_level": _by_level(dataset, levels, scale),
        "foreground_share": foreground_share(dataset, levels, scale),
    }


def _test_scale(cfg: DictConfig) -> Callable[[int, int], float]:
    augmentations = T.AugmentationList(instantiate(cfg.dataloader.test.mapper.augmentations))

    @cache
    def scale(height: int, width: int) -> float:
        picture = T.AugInput(np.zeros((height, width), np.uint8))
        augmentations(picture)
        return picture.image.shape[1] / width

    return scale


def _by_level(dataset: Dataset, levels: GADA, scale: Callable[[int, int], float]) -> dict[str, int]:
    """Counts by the pyramid level that an object's size at test time suits."""
    strides = levels.strides
    counts: Counter[int] = Counter()
    for record, x in dataset.objects():
        box = np.array(x["bbox"]) * scale(record["height"], record["width"])
        is_tiny = min(box[2] - box[0], box[3] - box[1]) < strides[0]
        counts[0 if is_tiny else levels.stride_of(box)] += 1
    names = {x: f"P{x.bit_length() - 1} (stride {x})" for x in strides}
    return {f"thinner than {strides[0]} px": counts[0]} | {names[x]: counts[x] for x in strides}

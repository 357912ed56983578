"""The one way in to data: a file, a folder of any known layout, or a name in the catalog."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog

from priorseg.data import holdout
from priorseg.data.catalog import read_registered
from priorseg.data.cityscapes import id_files, is_cityscapes, read_cityscapes
from priorseg.data.coco import read_coco
from priorseg.data.dataset import Dataset, Record
from priorseg.data.id_masks import id_mask_folders, read_id_masks
from priorseg.data.layouts import by_split, coco_files
from priorseg.data.objects import crowded_images
from priorseg.data.yolo import YoloSource
from priorseg.errors import UserError
from priorseg.plain import to_plain
from priorseg.runtime import collector_paused

Readers = dict[str, Callable[[], Dataset]]
HoldOut = Mapping[str, Any]  # "share" and "seed"
_STAND_INS = {"val": ["val", "test"]}
_remembered: list[Any] = []


def splits(names: str, images: str | None = None) -> Readers:
    """A reader for each of "train", "val" and "test" that is there. Data of one part is "all".

    What they read may have problems, which are in its findings.
    """
    if not isinstance(names, str):
        raise UserError(f"Name one data set, not {names}.")
    return (_remembered[0] if _remembered else _splits)(names, images)


@contextmanager
def reading_once() -> Iterator[None]:
    """Within the block, each split is read once. Outside it nothing is kept, so none goes stale."""
    _remembered.append(cache(_splits))
    try:
        yield
    finally:
        _remembered.pop()


def forget_read_data() -> None:
    """Frees what `reading_once` has kept so far."""
    for reader in _remembered:
        reader.cache_clear()


def has_split(names: str, split: str) -> bool:
    return not splits(names).keys().isdisjoint(_STAND_INS.get(split, [split]))


def read_split(names: str, split: str, images: str | None = None) -> Dataset:
    """Data of one part is whichever split is asked of it."""
    found = splits(names, images)
    for name in (*_STAND_INS.get(split, [split]), "all"):
        if name in found:
            return found[name]()
    raise UserError(
        f"{names} has no {split} split, only {' and '.join(found)}. "
        "To use another, name its own file or folder."
    )


def open_dataset(
    names: str, split: str, images: str | None = None, hold_out: HoldOut | None = None
) -> Dataset:
    """The split, "train" or "val", or a refusal that lists its problems.

    Args:
        images: where the images are, if not with the labels.
        hold_out: both splits are cut from the training data, with this "share" and "seed".
    """
    dataset = read_split(names, "train" if hold_out else split, images)
    dataset.findings.refuse_problems()
    return holdout.hold_out(dataset, **to_plain(hold_out))[split] if hold_out else dataset


def load_records(
    names: str,
    split: str,
    images: str | None = None,
    classes: Mapping[str, Any] | None = None,
    hold_out: HoldOut | None = None,
) -> list[Record]:
    """Detectron2's dataset dicts, with classes numbered as in `classes["names"]` if it is set."""
    dataset = open_dataset(names, split, images, hold_out)
    return dataset.records_for(class_names(classes) or dataset.classes)


def class_names(classes: Mapping[str, Any] | None) -> list[str] | None:
    return None if classes is None else to_plain(classes)["names"]


def _splits(names: str, images: str | None) -> Readers:
    path, pictures = Path(names).absolute(), Path(images).absolute() if images else None
    if names in DatasetCatalog and not path.exists():
        readers: Readers = {"all": partial(read_registered, names)}
    elif path.is_dir():
        readers = _of_folder(path, pictures)
    elif not path.is_file():
        raise UserError(f"{names} is not a file, a folder or a data set registered in Detectron2.")
    elif path.suffix in (".yaml", ".yml"):
        readers = _of_yolo(path)
    else:
        readers = {"all": partial(read_coco, path, pictures)}
    return {split: cache(partial(_read, reader)) for split, reader in readers.items()}


def _of_folder(folder: Path, images: Path | None) -> Readers:
    if folder.name in ("gtFine", "leftImg8bit") and is_cityscapes(folder.parent):
        raise UserError(f"Name the folder that holds gtFine/ and leftImg8bit/: {folder.parent}.")
    if is_cityscapes(folder):
        present = [x for x in ("train", "val") if id_files(folder, x)] or ["train"]
        return {x: partial(read_cityscapes, folder, x, images) for x in present}
    if files := by_split(folder, coco_files(folder)):
        return {split: partial(read_coco, file, images) for split, file in files.items()}
    if file := YoloSource.file_in(folder):
        return _of_yolo(file)
    if pairs := id_mask_folders(folder):
        return {split: partial(read_id_masks, folder, *pair) for split, pair in pairs.items()}
    if len(others := sorted(folder.glob("[!.]*.json"))) == 1:
        return {"all": partial(read_coco, others[0], images)}
    raise UserError(
        f"{folder} holds no COCO json, no YOLO data.yaml, and no images/ beside masks/. "
        "Name the annotation file, or the folder that holds it."
    )


def _of_yolo(file: Path) -> Readers:
    source = YoloSource(file)
    return {split: partial(source.read, split, paths) for split, paths in source.splits().items()}


def _read(reader: Callable[[], Dataset]) -> Dataset:
    with collector_paused():
        dataset = reader()
    dataset.findings.problems += crowded_images(dataset.records)
    return dataset

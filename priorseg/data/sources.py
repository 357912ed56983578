"""What a config's `names` may be: a COCO json, a folder, or a name in Detectron2's catalog."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from priorseg.data.cityscapes import id_files, is_cityscapes, read_cityscapes
from priorseg.data.coco import read_coco
from priorseg.data.dataset import Dataset, Record
from priorseg.data.layouts import annotation_file
from priorseg.errors import UserError
from priorseg.plain import to_plain


def has_split(names: str, split: str) -> bool:
    path = Path(names)
    if is_cityscapes(path):
        return bool(id_files(path, split))
    return path.is_dir() and annotation_file(path, split) is not None


def open_dataset(names: str, split: str, images: str | None = None) -> Dataset:
    """`split`, "train" or "val", chooses within a folder. `images` is where its images are."""
    if not isinstance(names, str):
        raise UserError(f"Name one data set, not {names}.")
    path = Path(names).absolute()
    if names in DatasetCatalog and not path.exists():
        return _registered(names)
    if path.name in ("gtFine", "leftImg8bit") and is_cityscapes(path.parent):
        raise UserError(f"Name the folder that holds gtFine/ and leftImg8bit/: {path.parent}.")
    pictures = Path(images).absolute() if images else None
    if is_cityscapes(path):
        return _read(read_cityscapes, (path, split, pictures), _version(id_files(path, split)))
    file = (annotation_file(path, split) or annotation_file(path, None)) if path.is_dir() else path
    if file is None:
        raise UserError(f"{path} has no COCO json for a {split} split. Name the json itself.")
    if not file.is_file():
        raise UserError(f"{names} is not a file, a folder or a data set registered in Detectron2.")
    return _read(read_coco, (file, pictures), _version([file]))


def load_records(
    names: str, split: str, images: str | None = None, classes: Mapping[str, Any] | None = None
) -> list[Record]:
    """Detectron2's dataset dicts, with classes numbered as in `classes["names"]` if it is set."""
    dataset = open_dataset(names, split, images)
    return dataset.records_for(class_names(classes) or dataset.classes)


def class_names(classes: Mapping[str, Any] | None) -> list[str] | None:
    return None if classes is None else to_plain(classes)["names"]


@lru_cache(maxsize=2)
def _read(reader: Callable[..., Dataset], arguments: tuple[Any, ...], _version: object) -> Dataset:
    return reader(*arguments)


def _version(files: list[Path]) -> tuple[object, ...]:
    return tuple((x, x.stat().st_mtime_ns, x.stat().st_size) for x in files)


def _registered(name: str) -> Dataset:
    try:
        records = DatasetCatalog.get(name)
    except FileNotFoundError as error:
        raise UserError(
            f"The data set {name} needs {error.filename}. Put it there, or name your own data "
            "with --data (dataloader.train.dataset.names and dataloader.test.dataset.names)."
        ) from error
    metadata = MetadataCatalog.get(name)
    if metadata.get("thing_classes") is None:
        raise UserError(f"Set MetadataCatalog.get({name!r}).thing_classes to the class names.")
    classes = list(metadata.thing_classes)
    places = metadata.get("thing_dataset_id_to_contiguous_id") or {
        i: i for i in range(len(classes))
    }

    def standard(annotation: dict[str, Any]) -> dict[str, Any]:
        box = BoxMode.convert(list(annotation["bbox"]), annotation["bbox_mode"], BoxMode.XYXY_ABS)
        kept = {key: value for key, value in annotation.items() if key != "segmentation" or value}
        return {"iscrowd": 0, **kept, "bbox": box, "bbox_mode": BoxMode.XYXY_ABS}

    records = [
        {"image_id": index, **x, "annotations": [standard(a) for a in x.get("annotations", [])]}
        for index, x in enumerate(records)
    ]
    return Dataset(name, classes, sorted(places, key=places.__getitem__), records)

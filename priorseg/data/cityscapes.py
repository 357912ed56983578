"""Cityscapes, from its own layout: leftImg8bit/ beside gtFine/, each with SPLIT/CITY/ folders."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from detectron2.structures import BoxMode

from priorseg.data import shapes
from priorseg.data.dataset import Dataset, Record
from priorseg.data.images import read_ids
from priorseg.errors import UserError

# The labels whose instances are scored, by label id.
CLASSES = {
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}
# An instance's pixels hold 1000 x its label id + its number. A group's hold the label id alone.
_PER_LABEL = 1000
_IMAGE, _IDS = "_leftImg8bit.png", "_gtFine_instanceIds.png"


def is_cityscapes(folder: Path) -> bool:
    return (folder / "gtFine").is_dir()


def id_files(folder: Path, split: str) -> list[Path]:
    return sorted(x for x in (folder / "gtFine" / split).glob(f"*/*{_IDS}") if x.name[0] != ".")


def read_cityscapes(folder: Path, split: str, images: Path | None = None) -> Dataset:
    """Each record also has its "instance_ids_file". `images` stands in for leftImg8bit/."""
    files, pictures = id_files(folder, split), (images or folder / "leftImg8bit") / split
    if not files:
        raise UserError(f"{folder} has no gtFine/{split}/CITY/*{_IDS}.")
    paths = [pictures / x.parent.name / x.name.replace(_IDS, _IMAGE) for x in files]
    for file, path in zip(files, paths, strict=True):
        if not path.is_file():
            raise UserError(f"{file} has no image {path}. Name leftImg8bit/ with --images.")
    with ThreadPoolExecutor() as pool:
        records = list(pool.map(_record, files, paths))
    return Dataset(f"{folder} ({split})", list(CLASSES.values()), list(CLASSES), records)


def _record(file: Path, image: Path) -> Record:
    ids, annotations = read_ids(file), []
    for value, rle in shapes.encode_each(ids):
        label = value // _PER_LABEL or value
        if label in CLASSES:
            annotations.append(
                {
                    "category_id": list(CLASSES).index(label),
                    "iscrowd": int(value < _PER_LABEL),
                    "segmentation": rle,
                    "bbox": shapes.extent(rle),
                    "bbox_mode": BoxMode.XYXY_ABS,
                }
            )
    return {
        "file_name": str(image),
        "instance_ids_file": str(file),
        "image_id": file.name.removesuffix(_IDS),
        "height": ids.shape[0],
        "width": ids.shape[1],
        "annotations": annotations,
    }

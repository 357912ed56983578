"""Cityscapes, from its own layout: leftImg8bit/ beside gtFine/, each with SPLIT/CITY/ folders."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from priorseg.data.dataset import Dataset, Record, new_record
from priorseg.data.findings import Findings
from priorseg.data.id_masks import PER_CLASS, objects_of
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
_LABELS = 34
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
    findings = Findings()

    def read(file: Path) -> Record | None:
        image = pictures / file.parent.name / file.name.replace(_IDS, _IMAGE)
        try:
            if not image.is_file():
                raise UserError(f"{file} has no image {image}. Name leftImg8bit/ with --images.")
            return _record(file, image)
        except UserError as error:
            findings.problems.append(str(error))
            return None

    with ThreadPoolExecutor() as pool:
        records = [x for x in pool.map(read, files) if x]
    findings.problems.sort()
    return Dataset(f"{folder} ({split})", list(CLASSES.values()), list(CLASSES), records, findings)


def _record(file: Path, image: Path) -> Record:
    ids, name = read_ids(file), file.name.removesuffix(_IDS)
    if ids.max() >= _LABELS * PER_CLASS:
        raise UserError(f"{file} has colours, not one id a pixel. Use the file as it was made.")
    record = new_record(str(image), name, (ids.shape[0], ids.shape[1]), instance_ids_file=str(file))
    for value, annotation in objects_of(ids):
        # A group's pixels hold its label id alone.
        if (label := value // PER_CLASS or value) in CLASSES:
            kind = {"category_id": list(CLASSES).index(label), "iscrowd": int(value < PER_CLASS)}
            record["annotations"].append(annotation | kind)
    return record

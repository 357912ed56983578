"""Data sets that are registered in Detectron2's catalog."""

from array import array

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from priorseg.data.dataset import Annotation, Dataset, Record, locate, new_record
from priorseg.data.findings import Findings
from priorseg.data.images import read_size
from priorseg.data.objects import MALFORMED, Objects, explain, numbers
from priorseg.errors import UserError


def read_registered(name: str) -> Dataset:
    try:
        entries = DatasetCatalog.get(name)
    except FileNotFoundError as error:
        raise UserError(
            f"The data set {name} needs {error.filename}. Put it there, or name your own data "
            "with --data (dataloader.train.dataset.names and dataloader.test.dataset.names)."
        ) from error
    metadata = MetadataCatalog.get(name)
    if metadata.get("thing_classes") is None:
        raise UserError(f"Set MetadataCatalog.get({name!r}).thing_classes to the class names.")
    classes, findings, records = list(metadata.thing_classes), Findings(), []
    objects = Objects(name, findings)
    for number, entry in enumerate(entries):
        image = entry["file_name"]
        size = (entry["height"], entry["width"]) if "width" in entry else read_size(image)
        records.append(record := entry | new_record(image, entry.get("image_id", number), size))
        for annotation in entry.get("annotations", []):
            try:
                if annotation["category_id"] not in range(len(classes)):
                    raise ValueError(f"thing_classes has no class {annotation['category_id']}")
                _add(objects, record, {"iscrowd": 0, **annotation})
            except MALFORMED as error:
                findings.problems.append(f"{locate(name, record, annotation)}: {explain(error)}")
    objects.finish()
    places = metadata.get("thing_dataset_id_to_contiguous_id")
    ids = sorted(places, key=places.get) if places else list(range(len(classes)))
    return Dataset(name, classes, ids, records, findings)


def _add(objects: Objects, record: Record, annotation: Annotation) -> None:
    box = BoxMode.convert(list(annotation["bbox"]), annotation["bbox_mode"], BoxMode.XYXY_ABS)
    shape = annotation.pop("segmentation", None)
    if isinstance(shape, list):
        shape = [x.tolist() if isinstance(x, np.ndarray | array) else x for x in shape]
    objects.add(record, annotation, numbers(list(box)).tolist(), shape)

"""A data set, whatever it was read from."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from priorseg.data.findings import Findings
from priorseg.errors import UserError

Record = dict[str, Any]
Annotation = dict[str, Any]


@dataclass(frozen=True)
class Dataset:
    """`records` are Detectron2's dataset dicts, with XYXY boxes. They are shared: copy them."""

    name: str
    classes: list[str]
    category_ids: list[int]
    records: list[Record]
    findings: Findings = field(default_factory=Findings)

    def objects(self) -> Iterator[tuple[Record, Annotation]]:
        """Crowds are left out."""
        return ((x, a) for x in self.records for a in x["annotations"] if not a["iscrowd"])

    def most_objects(self) -> int:
        """In one image."""
        return max((len(x["annotations"]) for x in self.records), default=0)

    def without_masks(self) -> list[str]:
        return [locate(self.name, x, a) for x, a in self.objects() if "segmentation" not in a]

    def records_for(self, classes: Sequence[str], drop_others: bool = False) -> list[Record]:
        """The records, with each object's class renumbered to its name's place in `classes`."""
        if list(classes) == self.classes:
            return self.records
        place = {name: index for index, name in enumerate(classes)}

        def renumbered(annotations: list[Annotation]) -> Iterator[Annotation]:
            for annotation in annotations:
                name = self.classes[annotation["category_id"]]
                if name in place:
                    yield {**annotation, "category_id": place[name]}
                elif not drop_others:
                    raise UserError(f"{self.name} has the class {name!r}, which the config lacks.")

        return [{**x, "annotations": list(renumbered(x["annotations"]))} for x in self.records]


def new_record(image: str, identifier: object, size: tuple[int, int], **more: Any) -> Record:
    facts = {"file_name": image, "image_id": identifier, "height": size[0], "width": size[1]}
    return {**facts, "annotations": [], **more}


def locate(source: str, record: Record, annotation: Annotation) -> str:
    """Where a user finds an object: in the image's own file of labels, else in `source`."""
    if "label_file" in record:
        return f"{record['label_file']}, line {annotation['id']}"
    name = annotation.get("id", "without an id")
    return f"{source}, annotation {name} (on {os.path.basename(record['file_name'])})"

"""A data set, whatever it was read from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from priorseg.errors import UserError

Record = dict[str, Any]


@dataclass(frozen=True)
class Dataset:
    """`records` are Detectron2's dataset dicts, with XYXY boxes. They are shared: copy them."""

    name: str
    classes: list[str]
    category_ids: list[int]
    records: list[Record]

    def require_masks(self) -> None:
        for record in self.records:
            if any("segmentation" not in x and not x["iscrowd"] for x in record["annotations"]):
                raise UserError(
                    f"{self.name}: an object in {record['file_name']} has a box but no mask. "
                    "Add the masks, or train a detector such as fcos_r50."
                )

    def records_for(self, classes: Sequence[str]) -> list[Record]:
        """The records, with each object's class renumbered to its name's place in `classes`."""
        if list(classes) == self.classes:
            return self.records
        place = {name: index for index, name in enumerate(classes)}

        def renumbered(annotation: dict[str, Any]) -> dict[str, Any]:
            name = self.classes[annotation["category_id"]]
            if name not in place:
                raise UserError(f"{self.name} has the class {name!r}, which the config lacks.")
            return {**annotation, "category_id": place[name]}

        return [
            {**x, "annotations": [renumbered(a) for a in x["annotations"]]} for x in self.records
        ]

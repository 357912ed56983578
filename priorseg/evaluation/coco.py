"""COCO's average precision, on any data set that priorseg reads."""

import contextlib
import io
import logging
import math
from collections.abc import Mapping
from typing import Any

from detectron2.evaluation import DatasetEvaluator
from detectron2.structures import Instances
from detectron2.utils import comm
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tabulate import tabulate

from priorseg.data import open_dataset, shapes
from priorseg.data.sources import class_names
from priorseg.errors import UserError, require_choice
from priorseg.evaluation.cityscapes import OfficialCityscapes

logger = logging.getLogger(__name__)
Entry = dict[str, Any]
Scores = dict[str, dict[str, float]]
PROTOCOLS = {"bbox": "COCO bbox", "segm": "COCO segm", "cityscapes": "Cityscapes segm"}
_MEASURES = ["AP", "AP50", "AP75", "APs", "APm", "APl"]


def coco_results(instances: Instances) -> list[Entry]:
    """COCO's result entries, with "category_id" still the model's class index."""
    instances = instances.to("cpu")
    columns = (instances.pred_classes, instances.pred_boxes.tensor, instances.scores)
    results = [
        {"category_id": index, "bbox": _xywh(box), "score": score}
        for index, box, score in zip(*(column.tolist() for column in columns), strict=True)
    ]
    if instances.has("pred_masks"):
        for result, mask in zip(results, instances.pred_masks.numpy(), strict=True):
            result["segmentation"] = shapes.encode(mask)
    return results


class COCOMetric(DatasetEvaluator):
    """Box and mask AP from 0 to 100; NaN where the data has no object to measure.

    Args:
        names, split, images: the data, as for `open_dataset`.
        classes: the model's, under "names". They are matched to the data's by name.
        protocol: "cityscapes" adds that benchmark's own mask AP, under that key.
    """

    def __init__(
        self,
        names: str,
        split: str = "val",
        images: str | None = None,
        classes: Mapping[str, Any] | None = None,
        protocol: str = "coco",
    ) -> None:
        require_choice("The protocol", protocol, ["coco", "cityscapes"])
        self.dataset = dataset = open_dataset(names, split, images)
        self.official = OfficialCityscapes(dataset) if protocol == "cityscapes" else None
        known = class_names(classes) or dataset.classes
        self.to_data_class = {
            i: dataset.classes.index(x) for i, x in enumerate(known) if x in dataset.classes
        }
        if not self.to_data_class:
            raise UserError(
                f"The model's classes ({', '.join(known[:10])}) and those of {dataset.name} "
                f"({', '.join(dataset.classes[:10])}) have no name in common."
            )
        present = {
            dataset.classes[a["category_id"]] for x in dataset.records for a in x["annotations"]
        }
        if unknown := sorted(present - set(known)):
            logger.warning("The model lacks these classes, which score 0: %s", ", ".join(unknown))
        # pycocotools misreads id 0 and cannot sort mixed ids, so everything is numbered afresh.
        self.image_numbers = {
            x["image_id"]: number for number, x in enumerate(dataset.records, start=1)
        }
        self.reset()

    def reset(self) -> None:
        self.results: list[Entry] = []
        self.has_masks = False

    def process(self, inputs: list[Entry], outputs: list[Entry]) -> None:
        for record, output in zip(inputs, outputs, strict=True):
            self.has_masks |= output["instances"].has("pred_masks")
            image = self.image_numbers[record["image_id"]]
            self.results += [
                x | {"image_id": image, "category_id": self.to_data_class[x["category_id"]]}
                for x in coco_results(output["instances"])
                if x["category_id"] in self.to_data_class
            ]

    def evaluate(self) -> Scores:
        shares = comm.gather(self.results)
        if not comm.is_main_process():
            return {}
        results, truth = [x for share in shares for x in share], self._truth()
        kinds = ["bbox"]
        if self.has_masks and all("segmentation" in x or x["iscrowd"] for x in truth):
            kinds.append("segm")
        with contextlib.redirect_stdout(io.StringIO()):
            scores = {kind: self._score(truth, results, kind) for kind in kinds}
        if self.official is not None:
            if self.has_masks:
                scores["cityscapes"] = self.official.score(results)
            else:
                logger.warning("Cityscapes' own metric scores masks, and this model has none.")
        return scores

    def _truth(self) -> list[Entry]:
        truth = []
        for number, record in enumerate(self.dataset.records, start=1):
            for annotation in record["annotations"]:
                entry = {**annotation, "image_id": number, "bbox": _xywh(annotation["bbox"])}
                shape = annotation.get("segmentation")
                if shape is None and annotation["iscrowd"]:
                    left, top, right, bottom = annotation["bbox"]
                    shape = [[left, top, right, top, right, bottom, left, bottom]]
                if shape is not None:
                    entry["segmentation"] = shapes.to_rle(shape, record["height"], record["width"])
                entry.setdefault("area", _area(entry, "bbox" if shape is None else "segm"))
                truth.append(entry)
        return truth

    def _score(self, truth: list[Entry], results: list[Entry], kind: str) -> dict[str, float]:
        results = [x | {"area": _area(x, kind)} for x in results]
        evaluation = COCOeval(self._indexed(truth), self._indexed(results), kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        values = [100 * float(x) if x >= 0 else math.nan for x in evaluation.stats]
        return dict(zip(_MEASURES, values, strict=False))

    def _indexed(self, entries: list[Entry]) -> COCO:
        records = enumerate(self.dataset.records, start=1)
        coco = COCO()
        coco.dataset = {
            "images": [
                {"id": n, "height": x.get("height"), "width": x.get("width")} for n, x in records
            ],
            "categories": [{"id": index} for index in range(len(self.dataset.classes))],
            "annotations": [x | {"id": number} for number, x in enumerate(entries, start=1)],
        }
        coco.createIndex()
        return coco


def format_scores(scores: Scores) -> str:
    rows = [{"": PROTOCOLS.get(kind, kind), **x} for kind, x in scores_for_json(scores).items()]
    return tabulate(rows, "keys", floatfmt=".2f", missingval="n/a")


def scores_for_json(scores: Scores) -> dict[str, dict[str, float | None]]:
    return {
        kind: {name: None if math.isnan(value) else value for name, value in values.items()}
        for kind, values in scores.items()
    }


def _xywh(box: list[float]) -> list[float]:
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def _area(entry: Entry, kind: str) -> float:
    if kind == "bbox":
        return entry["bbox"][2] * entry["bbox"][3]
    return float(coco_mask.area(entry["segmentation"]))

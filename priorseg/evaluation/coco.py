"""COCO's average precision, on any data set that priorseg reads."""

import logging
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import hotcoco
import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.structures import Instances
from detectron2.utils import comm
from tabulate import tabulate

from priorseg.data import Dataset, open_dataset, shapes
from priorseg.data.sources import HoldOut, class_names
from priorseg.errors import UserError, require_choice
from priorseg.evaluation.cityscapes import OfficialCityscapes
from priorseg.limits import cap_for
from priorseg.ops.lazy_masks import crops_of
from priorseg.runtime import collector_paused

logger = logging.getLogger(__name__)
Entry = dict[str, Any]
Scores = dict[str, dict[str, float]]
PROTOCOLS = {
    "bbox": "COCO bbox",
    "segm": "COCO segm",
    "boundary": "Boundary",
    "cityscapes": "Cityscapes segm",
}
# Each is a mean over these IoU thresholds, in this range of areas.
_ALL = slice(None)
_MEASURES: dict[str, tuple[Any, int]] = {"AP": (_ALL, 0), "AP50": (0, 0), "AP75": (5, 0)} | {
    f"AP{size}": (_ALL, index) for index, size in enumerate("sml", start=1)
}


def coco_results(instances: Instances) -> list[Entry]:
    """COCO's result entries, with "category_id" still the model's class index."""
    columns = (instances.pred_classes, instances.pred_boxes.tensor, instances.scores)
    results = [
        {"category_id": index, "bbox": _xywh(box), "score": score}
        for index, box, score in zip(*(column.tolist() for column in columns), strict=True)
    ]
    if instances.has("pred_masks"):
        for result, crop in zip(results, crops_of(instances.pred_masks), strict=True):
            window = crop.pixels.numpy(), crop.top, crop.left
            result["segmentation"] = shapes.encode_window(*window, *instances.image_size)
    return results


class Matching(NamedTuple):
    evaluation: Any  # hotcoco's, accumulated
    truth: list[Entry]
    results: list[Entry]


class COCOMetric(DatasetEvaluator):
    """Box and mask AP from 0 to 100; NaN where the data has no object to measure.

    After `evaluate`, `threshold` is the score from which the detections have their best F1.

    Args:
        names, split, images, hold_out: the data, as for `open_dataset`; or a `Dataset` itself.
        classes: the model's, under "names". They are matched to the data's by name.
        protocol: "cityscapes" adds that benchmark's own mask AP, under that key.
        max_detections: of a class in an image. By default it is fitted to the data.
    """

    def __init__(
        self,
        names: str | Dataset,
        split: str = "val",
        images: str | None = None,
        classes: Mapping[str, Any] | None = None,
        protocol: str = "coco",
        max_detections: int | None = None,
        hold_out: HoldOut | None = None,
    ) -> None:
        require_choice("The protocol", protocol, ["coco", "cityscapes"])
        if not isinstance(names, Dataset):
            names = open_dataset(names, split, images, hold_out)
        self.dataset = dataset = names
        self.official = OfficialCityscapes(dataset) if protocol == "cityscapes" else None
        self.max_detections = max_detections or cap_for(dataset.most_objects())
        known = class_names(classes) or dataset.classes
        place = {name: index for index, name in enumerate(dataset.classes)}
        self.to_data_class = {index: place[x] for index, x in enumerate(known) if x in place}
        if not self.to_data_class:
            raise UserError(
                f"The model's classes ({', '.join(known[:10])}) and those of {dataset.name} "
                f"({', '.join(dataset.classes[:10])}) have no name in common."
            )
        present = {dataset.classes[x["category_id"]] for _, x in dataset.objects()}
        if unknown := sorted(present - set(known)):
            logger.warning("The model lacks these classes, which score 0: %s", ", ".join(unknown))
        # COCO's tools misread id 0 and cannot sort mixed ids, so everything is numbered afresh.
        self.image_numbers = {
            x["image_id"]: number for number, x in enumerate(dataset.records, start=1)
        }
        self.reset()

    def reset(self) -> None:
        self.results: list[Entry] = []
        self.has_masks = False
        self.threshold: float | None = None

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
        results = [x for share in shares for x in share]
        if self.has_masks and (unmasked := self.dataset.without_masks()):
            logger.warning("Masks are not scored, since %s has none.", unmasked[0])
        with collector_paused():
            scores = {kind: self._score(self.matching(results, kind)) for kind in self.kinds()}
        if self.official is not None:
            if self.has_masks:
                scores["cityscapes"] = self.official.score(results)
            else:
                logger.warning("Cityscapes' own metric scores masks, and this model has none.")
        return scores

    def kinds(self) -> list[str]:
        return ["bbox", "segm"] if self.has_masks and not self.dataset.without_masks() else ["bbox"]

    def matching(self, results: list[Entry], kind: str) -> Matching:
        keys = ("image_id", "category_id", "score", "bbox", *["segmentation"] * (kind == "segm"))
        results, truth = [{key: x[key] for key in keys} for x in results], self._truth(kind)
        for result, area in zip(results, _areas(results, kind), strict=True):
            result["area"] = area
        sides = (hotcoco.COCO(self.as_coco(x)) for x in (truth, results))
        evaluation: Any = hotcoco.COCOeval(next(sides), next(sides), kind)
        evaluation.params.maxDets = [self.max_detections]
        evaluation.evaluate()
        evaluation.accumulate()
        return Matching(evaluation, truth, results)

    def _truth(self, kind: str) -> list[Entry]:
        truth = []
        for number, record in enumerate(self.dataset.records, start=1):
            for x in record["annotations"]:
                entry = {key: x[key] for key in ("category_id", "iscrowd")}
                entry |= {"image_id": number, "bbox": _xywh(x["bbox"])}
                if kind == "segm" or ("segmentation" in x and "area" not in x):
                    left, top, right, bottom = x["bbox"]  # A crowd may have no more than its box.
                    shape = x.get(
                        "segmentation", [[left, top, right, top, right, bottom, left, bottom]]
                    )
                    entry["segmentation"] = shapes.to_rle(shape, record["height"], record["width"])
                measured = "segm" if "segmentation" in entry else "bbox"
                truth.append(entry | {"area": x.get("area") or _areas([entry], measured)[0]})
        return truth

    def _score(self, matching: Matching) -> dict[str, float]:
        evaluation, truth, results = matching
        # Each is (IoU thresholds, recalls, classes, areas), and -1 where there is no object.
        precision, at_score = (evaluation.eval[key][..., 0] for key in ("precision", "scores"))
        classes = [x["category_id"] for x in truth if not x["iscrowd"]]
        objects = np.bincount(classes, minlength=len(self.dataset.classes))
        self.threshold = _best_threshold(
            at_score[0, ..., 0], objects, [x["score"] for x in results]
        )
        return usual_measures(precision)

    def as_coco(self, entries: list[Entry]) -> dict[str, Any]:
        """A COCO file's content. The entries are given their ids."""
        records = enumerate(self.dataset.records, start=1)
        for number, entry in enumerate(entries, start=1):
            entry["id"] = number
        return {
            "images": [{"id": n, "height": x["height"], "width": x["width"]} for n, x in records],
            "categories": [{"id": n, "name": str(n)} for n in range(len(self.dataset.classes))],
            "annotations": entries,
        }


def usual_measures(precision: np.ndarray) -> dict[str, float]:
    """Of COCO's (IoU thresholds, recalls, classes, areas) table."""
    return {name: mean_ap(precision[ious, ..., area]) for name, (ious, area) in _MEASURES.items()}


def mean_ap(precision: np.ndarray) -> float:
    """Of any part of COCO's table, in which -1 stands for no object."""
    return 100 * float(precision[precision >= 0].mean()) if (precision >= 0).any() else math.nan


def _best_threshold(at_score: np.ndarray, objects: np.ndarray, scores: list[float]) -> float | None:
    """By F1 at IoU 0.5, over all classes together.

    Args:
        at_score: (recalls, classes): the score at which a class reaches each recall.
        objects: (classes,) counts.
        scores: of all detections.
    """
    thresholds = np.arange(5, 96) / 100
    steps = ((at_score >= thresholds[:, None, None]).sum(1) - 1).clip(0)  # (thresholds, classes)
    shown = len(scores) - np.sort(scores).searchsorted(thresholds)
    f1 = 2 * (steps / (len(at_score) - 1)) @ objects / (shown + objects.sum()).clip(1)
    best = thresholds[f1 == f1.max()]
    return float(best[len(best) // 2]) if f1.max() > 0 else None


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


def _areas(entries: list[Entry], kind: str) -> list[float]:
    if kind == "bbox" or not entries:
        return [x["bbox"][2] * x["bbox"][3] for x in entries]
    return np.asarray(hotcoco.mask.area([x["segmentation"] for x in entries]), float).tolist()

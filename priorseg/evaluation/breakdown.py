"""What lies behind an AP: its parts, the kinds of error, and Boundary AP."""

from collections import Counter
from typing import Any

import numpy as np

from priorseg.evaluation.coco import COCOMetric, Matching, mean_ap, usual_measures

BINS = np.linspace(0, 1, 21)
_ERRORS = {
    "Cls": "class",
    "Loc": "location",
    "Both": "class and location",
    "Dupe": "duplicate",
    "Bkg": "background",
    "Miss": "missed",
}


def breakdown(matching: Matching, classes: list[str]) -> dict[str, Any]:
    """AP by class and by IoU; TIDE's errors (Bolya et al. 2020); the scores' histograms."""
    evaluation, truth, results = matching
    precision = evaluation.eval["precision"][..., 0, 0]  # (IoU thresholds, recalls, classes)
    objects = Counter(x["category_id"] for x in truth if not x["iscrowd"])
    tide, verdicts = evaluation.tide_errors(), evaluation.image_diagnostics()["dt_status"]

    def histogram(verdict: str) -> list[int]:
        scores = [x["score"] for x in results if verdicts.get(x["id"]) == verdict]
        return np.histogram(np.clip(scores, 0, 1), BINS)[0].tolist()

    return {
        "by_class": {
            name: {"objects": objects[n], "AP": mean_ap(own), "AP50": mean_ap(own[0])}
            for n, (name, own) in enumerate(zip(classes, np.moveaxis(precision, 2, 0), strict=True))
        },
        "by_iou": {f"{0.5 + n / 20:.2f}": mean_ap(x) for n, x in enumerate(precision)},
        "errors": {
            name: {"count": tide["counts"][key], "AP50_lost": 100 * tide["delta_ap"][key]}
            for key, name in _ERRORS.items()
        },
        "score_histogram": {"right": histogram("tp"), "wrong": histogram("fp")},
    }


def boundary_ap(metric: COCOMetric, masks: Matching, band: float) -> dict[str, float]:
    """Cheng et al. 2021. The `band` is a share of the image's diagonal."""
    from faster_coco_eval import COCO, COCOeval_faster

    # It writes into its entries.
    sides = [COCO(metric.as_coco([dict(x) for x in own])) for own in masks[1:]]
    evaluation = COCOeval_faster(
        *sides, "boundary", print_function=lambda *_: None, boundary_dilation_ratio=band
    )
    evaluation.params.maxDets = [metric.max_detections]
    evaluation.evaluate()
    evaluation.accumulate()
    return usual_measures(evaluation.eval["precision"][..., 0])

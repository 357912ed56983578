"""`priorseg eval`, and the page that takes its score apart."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.structures import Boxes, Instances

from priorseg.analysis import pages
from priorseg.data import read_rgb, shapes
from priorseg.evaluation import COCOMetric, Scores
from priorseg.evaluation.breakdown import BINS, boundary_ap, breakdown
from priorseg.evaluation.coco import Entry, Matching
from priorseg.evaluation.results import read_results
from priorseg.inference import Predictor
from priorseg.inference.drawing import draw
from priorseg.limits import USUAL_THRESHOLD
from priorseg.ops.lazy_masks import LazyMasks

_WORST, _GALLERY_SIDE = 8, 480


class MaskProbabilities:
    """The histogram of the masks' cells (thesis figure 5.8). A sharp mask has few in between."""

    def __init__(self, min_score: float) -> None:
        self.min_score, self.counts = min_score, np.zeros(len(BINS) - 1, int)

    def __call__(self, found: Instances) -> None:
        if isinstance(masks := found.get_fields().get("pred_masks"), LazyMasks):
            cells = masks.grids[found.scores >= self.min_score].float()
            self.counts += cells.histc(len(self.counts), 0, 1).long().cpu().numpy()


def analyze(metric: COCOMetric) -> tuple[dict[str, Any], Matching]:
    """The breakdown is of the masks, if there are any."""
    scores, kind = metric.evaluate(), metric.kinds()[-1]
    matching = metric.matching(metric.results, kind)
    if kind == "segm":
        scores["boundary"] = boundary_ap(metric, matching, 0.005 if metric.official else 0.02)
    return {"scores": scores, "kind": kind, **breakdown(matching, metric.dataset.classes)}, matching


def evaluate(
    model: Predictor | Path,
    name: str,
    data: str,
    images: str | None,
    protocol: str,
    out: Path | None,
) -> Scores:
    """Of a model, or of a file of COCO results. `out` gets eval.html and eval.json."""
    if out is not None:
        pages.require_room(out, "eval")
    masks = None
    if isinstance(model, Path):
        metric = read_results(model, data, images, protocol, pictures=out is not None)
    else:
        masks = None if out is None else MaskProbabilities(model.threshold)
        metric = model.measure(model.validation_data(data, images), protocol, masks or id)
    return metric.evaluate() if out is None else _report(metric, name, out, masks)


def _report(metric: COCOMetric, model: str, out: Path, masks: MaskProbabilities | None) -> Scores:
    (facts, matching), dataset = analyze(metric), metric.dataset
    threshold = metric.threshold or USUAL_THRESHOLD
    worst, gallery = _worst_images(metric, matching, threshold)
    facts = {"model": model, "data": dataset.name, "images": len(dataset.records), **facts}
    facts |= {"threshold": threshold, "worst": worst}
    facts["mask_histogram"] = masks.counts.tolist() if masks and masks.counts.any() else None
    pages.write_report(out, "eval", facts, charts=_charts(facts), worst=gallery)
    return facts["scores"]


def _charts(facts: dict[str, Any]) -> list[str]:
    charts: list[str] = []
    labels: Any = {"xlabel": "IoU threshold", "ylabel": "AP", "ylim": (0, 102)}
    with pages.chart(charts, title="AP by the overlap that is asked for", **labels) as axes:
        ious = list(map(float, facts["by_iou"]))
        axes.plot(ious, list(facts["by_iou"].values()), "o-", color=pages.BLUE)
    with pages.chart(charts, title="Scores", xlabel="score", ylabel="detections") as axes:
        for verdict, color in (("wrong", pages.RED), ("right", pages.BLUE)):
            counts = facts["score_histogram"][verdict]
            axes.stairs(counts, BINS, fill=True, alpha=0.6, color=color, label=verdict)
        axes.set_yscale("symlog")
        axes.legend()
    if facts["mask_histogram"]:
        labels = {"xlabel": "probability", "ylabel": "cells", "yscale": "log"}
        with pages.chart(charts, title="How sure the masks are", **labels) as axes:
            axes.stairs(facts["mask_histogram"], BINS, fill=True, color=pages.BLUE)
    return charts


def _worst_images(
    metric: COCOMetric, matching: Matching, threshold: float
) -> tuple[list[dict[str, Any]], list[list[str]]]:
    verdicts = matching.evaluation.image_diagnostics()["dt_status"]
    truth = [x for x in matching.truth if not x["iscrowd"]]
    shown = [x for x in matching.results if x["score"] >= threshold]
    right, false = (
        Counter(x["image_id"] for x in shown if verdicts.get(x["id"]) == y) for y in ("tp", "fp")
    )
    missed = Counter(x["image_id"] for x in truth) - right
    worst, gallery = [], []
    for number, _ in (missed + false).most_common(_WORST):
        file = metric.dataset.records[number - 1]["file_name"]
        worst.append(
            {"image": os.path.basename(file), "missed": missed[number], "false": false[number]}
        )
        rgb, sides = (
            read_rgb(file),
            ([x for x in y if x["image_id"] == number] for y in (truth, shown)),
        )
        gallery.append([pages.photo(_drawn(rgb, x, metric.dataset.classes)) for x in sides])
    return worst, gallery


def _drawn(rgb: np.ndarray, entries: list[Entry], classes: list[str]) -> np.ndarray:
    scale = _GALLERY_SIDE / max(rgb.shape)
    width, height = (max(round(x * scale), 1) for x in rgb.shape[1::-1])

    def resized(pixels: np.ndarray) -> np.ndarray:
        return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)

    corner, sides = torch.tensor([x["bbox"] for x in entries]).reshape(-1, 4).chunk(2, dim=1)
    shown = Instances(
        (height, width), pred_boxes=Boxes(torch.cat([corner, corner + sides], 1) * scale)
    )
    shown.pred_classes = torch.tensor([x["category_id"] for x in entries])
    if entries and "score" in entries[0]:
        shown.scores = torch.tensor([x["score"] for x in entries])
    if entries and all("segmentation" in x for x in entries):
        masks = [resized(shapes.decode(x["segmentation"])) > 0 for x in entries]
        shown.pred_masks = torch.from_numpy(np.stack(masks))
    return draw(resized(rgb), shown, classes, enlarge=False)

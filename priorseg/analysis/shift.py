"""The shift audit: does a detector's score depend on where in its grid an object lies?"""

import os
import random
import zlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes, pairwise_iou

from priorseg.analysis import dips, pages
from priorseg.analysis.delta_ap import extremes
from priorseg.analysis.dips import Curve
from priorseg.analysis.probes import NetworkProbe, Probe
from priorseg.analysis.shift_page import finding, write_shift_page
from priorseg.config.levels import gada_of, levels_of
from priorseg.console import progress
from priorseg.data import Dataset, open_dataset
from priorseg.data.dataset import Record
from priorseg.data.images import read_annotated
from priorseg.errors import UserError
from priorseg.evaluation import COCOMetric
from priorseg.files import StrPath
from priorseg.inference import Predictor, TorchPredictor
from priorseg.limits import cap_for
from priorseg.priors.gada import GADA, onto_boundary

SWEEPS = 8
_REACH, _USUAL_STRIDE = 64, 32
_LEAST_SCORE = 0.1  # that an object must reach at some shift, to have a curve
_NEIGHBOURS = [(0, 0), (1, 0), (0, 1), (1, 1)]


def audit_shifts(
    detector: Callable[..., Any],
    data: StrPath | Dataset,
    out: StrPath | None = None,
    *,
    images: str | None = None,
    classes: Sequence[str] | None = None,
    size: Sequence[int] | None = None,
    sweeps: int = SWEEPS,
    sample: int = 100,
    seed: int = 0,
    name: str = "the detector",
) -> dict[str, Any]:
    """Returns the facts, and writes them to `out`/shift.json and shift.html.

    Args:
        detector: what `priorseg.load` gives; or any callable from an (H, W, 3) uint8 RGB array to
            `Instances`, or to a dict of XYXY "boxes", "scores" and "labels".
        classes: the names that a callable's integer labels index; by default the data's. Labels
            may also be names.
        size: the short side and the longest side, if a callable resizes its input.
        sweeps: how many images are moved pixel by pixel.
        sample: how many images AP is measured on.
    """
    if min(sweeps, sample) < 1:
        raise UserError("The audit needs at least one image to sweep, and one to score.")
    if out is not None:
        pages.require_room(Path(out), "shift")
    ours = detector if isinstance(detector, Predictor) else None
    if isinstance(data, Dataset):
        dataset = data
    else:
        dataset = (
            ours.validation_data(data, images) if ours else open_dataset(str(data), "val", images)
        )
    if isinstance(ours, TorchPredictor):
        probe: Probe = NetworkProbe(ours)
    elif ours:
        probe = Probe(ours.detect, ours.classes, ours.card.sizes())
    else:
        probe = Probe(detector, classes or dataset.classes, size)
    if not any(dataset.objects()):
        raise UserError(f"{dataset.name} has no object to move.")
    audit = _Audit(probe, dataset, ours.card.architecture if ours else None, seed)
    with ours.allowing(cap_for(dataset.most_objects())) if ours else nullcontext():
        facts = {"model": name, "data": dataset.name} | audit.sweep(sweeps) | audit.score(sample)
    if out is not None:
        write_shift_page(Path(out), facts, audit.curves, audit.picture_of)
    return pages.without_nan(facts)


class _Audit:
    def __init__(
        self, probe: Probe, dataset: Dataset, architecture: dict[str, Any] | None, seed: int
    ) -> None:
        self.probe, self.dataset, self.seed = probe, dataset, seed
        self.levels, self.gada = (
            x(architecture) if architecture else None for x in (levels_of, gada_of)
        )
        self.order = random.Random(seed).sample(range(len(dataset.records)), len(dataset.records))
        self.curves: list[Curve] = []
        self.found_stride = _USUAL_STRIDE
        # A fixed canvas gives its margin up out of the picture.
        self.widest = 2 ** (probe.size[0] // 4).bit_length() // 2 if probe.size else 2 * _REACH
        COCOMetric(dataset, classes={"names": probe.classes})  # It refuses unrelated classes.

    def stride_of(self, box: np.ndarray, rule: GADA | None) -> int:
        return min(rule.stride_of(box) if rule else self.found_stride, self.widest)

    def picture_of(self, image: int) -> Any:
        """With room for a shift of a whole cell of its largest object."""
        record = self.dataset.records[image]
        rgb = read_annotated(record)
        scale = self.probe.place(rgb, 0).scale
        strides = [self.stride_of(box * scale, self.levels) for _, box in _objects(record)]
        return self.probe.place(rgb, max([min(_REACH, self.widest), *strides]))

    def sweep(self, count: int) -> dict[str, Any]:
        chosen = [x for x in self.order if _objects(self.dataset.records[x])][:count]
        for turn, image in enumerate(progress(chosen, description="Sweeping", unit="image")):
            self.curves += self._curves(image, axis=turn % 2)
        grid = dips.find_period(self.curves, min(_REACH, self.widest))
        if grid and grid["period"] >= 4:
            self.found_stride = grid["period"]
        strides = [x.stride or self.stride_of(x.box, self.levels) for x in self.curves]
        pairs = list(zip(self.curves, strides, strict=True))
        levels = {x: [curve for curve, own in pairs if own == x] for x in sorted(set(strides))}
        return {
            "swept_images": len(chosen),
            "knows_levels": self.levels is not None,
            "grid": grid,
            **dips.mean_dip([curve.dip(stride) for curve, stride in pairs]),
            "levels": [
                {"stride": stride, "profile": dips.profile(own, stride).tolist()}
                | dips.mean_dip([x.dip(stride) for x in own])
                for stride, own in levels.items()
            ],
            "curves": [self._described(*pair) for pair in pairs],
        }

    def score(self, count: int) -> dict[str, Any]:
        """Box AP as the images are, on the shifted set (thesis 3.3.6), and at its extremes."""
        chosen = sorted(self.order[:count])
        sample = replace(self.dataset, records=[self.dataset.records[x] for x in chosen])
        metric = COCOMetric(sample, classes={"names": self.probe.classes})
        versions: list[list[Any]] = [[] for _ in range(len(_NEIGHBOURS) + 1)]
        for image in progress(chosen, description="Scoring", unit="image"):
            record, picture = self.dataset.records[image], self.picture_of(image)
            offsets = [*_NEIGHBOURS, self._onto_boundary(record, picture.scale)]
            for metric.results, found in zip(
                versions, self.probe.detect(picture, offsets), strict=True
            ):
                metric.process([record], [{"instances": found}])
        results = [versions[0], versions[-1], *extremes(metric, versions[:-1])]
        scores = {}
        for key, metric.results in zip(
            ("AP", "shifted_AP", "worst_AP", "best_AP"), results, strict=True
        ):
            scores[key] = metric.evaluate()["bbox"]["AP"]
        return {
            "scored_images": len(chosen),
            **scores,
            "delta_AP": scores["best_AP"] - scores["worst_AP"],
        }

    def _onto_boundary(self, record: Record, scale: np.ndarray) -> tuple[int, int]:
        """GADA's shift without jitter, for an object that the seed and the image's id choose."""
        if not (objects := _objects(record)):
            return 0, 0
        draw = random.Random(zlib.crc32(ascii((self.seed, record["image_id"])).encode()))
        box = draw.choice(objects)[1] * scale
        return onto_boundary(box, self.stride_of(box, self.gada))

    def _curves(self, image: int, axis: int) -> list[Curve]:
        """An object's score is that of its class's best detection with an IoU of 0.5 or more."""
        record, picture = self.dataset.records[image], self.picture_of(image)
        places, boxes = zip(*_objects(record), strict=True)
        names = [self.dataset.classes[record["annotations"][x]["category_id"]] for x in places]
        is_class = torch.tensor([[x == y for y in self.probe.classes] for x in names])
        reach = min(np.subtract(picture.canvas, picture.pixels.shape[:2]))
        offsets = [(0, x) if axis else (x, 0) for x in range(reach)]
        scores = []
        strides: list[list[int]] = [[] for _ in places]
        for found in self.probe.detect(picture, offsets):
            overlaps = pairwise_iou(Boxes(torch.tensor(np.array(boxes))), found.pred_boxes) >= 0.5
            own = found.scores * (overlaps & is_class[:, found.pred_classes])
            scores.append(own.numpy().max(1, initial=0))
            for index in np.flatnonzero(scores[-1]) if found.has("strides") else ():
                strides[index].append(int(found.strides[own[index].argmax()]))
        scaled = np.array(boxes) * picture.scale
        # A dip needs a whole cell of shifts.
        usual = [mode([x for x in own if x <= reach] or [None]) for own in strides]
        rows = zip(places, scaled, np.array(scores, float).T, usual, strict=True)
        return [
            Curve(image, place, axis, box[axis::2].mean(), box, own, stride)
            for place, box, own, stride in rows
            if own.max() >= _LEAST_SCORE
        ]

    def _described(self, curve: Curve, stride: int) -> dict[str, Any]:
        record = self.dataset.records[curve.image]
        return {
            "image": os.path.basename(record["file_name"]),
            "class": self.dataset.classes[record["annotations"][curve.annotation]["category_id"]],
            "axis": "xy"[curve.axis],
            "center": float(curve.center),
            "stride": stride,
            "dip": curve.dip(stride),
            "scores": curve.scores.round(4).tolist(),
        }


def _objects(record: Record) -> list[tuple[int, np.ndarray]]:
    """Each object's place among the annotations, and its XYXY box. Crowds are left out."""
    return [
        (n, np.array(x["bbox"])) for n, x in enumerate(record["annotations"]) if not x["iscrowd"]
    ]


def summary(facts: dict[str, Any]) -> str:
    """For the terminal."""
    keys = {"AP": "box AP", "shifted_AP": "on the shifted set", "delta_AP": "delta-AP"}
    scores = ", ".join(f"{name} {pages.number(facts[key])}" for key, name in keys.items())
    return f"{finding(facts)}\nOn {facts['scored_images']} images: {scores}."

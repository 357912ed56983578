"""Delta-AP (Manfredi and Wang 2020): how much of an AP hangs on shifts of one pixel."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from priorseg.evaluation import COCOMetric
from priorseg.evaluation.coco import Entry

_RECALLS = np.linspace(0, 1, 101)


def extremes(metric: COCOMetric, versions: Sequence[list[Entry]]) -> list[list[Entry]]:
    """The worst and the best results that taking each image from one of `versions` gives.

    Each image in turn takes the version that is worst, or best, for the whole set's AP50.
    """
    # By class, image and version: each detection's score, and whether it is right.
    verdicts: dict[int, dict[int, dict[int, list[tuple[float, bool]]]]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(list))
    )
    for version, results in enumerate(versions):
        evaluation, truth, numbered = metric.matching(results, "bbox")
        status = evaluation.image_diagnostics()["dt_status"]
        for x in (x for x in numbered if status.get(x["id"]) in ("tp", "fp")):
            own = verdicts[x["category_id"]][x["image_id"]][version]
            own.append((x["score"], status[x["id"]] == "tp"))
    classes = [x["category_id"] for x in truth if not x["iscrowd"]]
    objects = np.bincount(classes, minlength=len(metric.dataset.classes))
    tables = {
        kind: np.array(
            [
                (image, version, *detection)
                for image, own in images.items()
                for version, detections in own.items()
                for detection in detections
            ]
        )
        for kind, images in verdicts.items()
        if objects[kind]
    }
    tables = {kind: x[np.lexsort((x[:, 0], -x[:, 2]))] for kind, x in tables.items()}

    def choose(sign: int) -> list[Entry]:
        chosen = np.zeros(len(metric.dataset.records) + 1, int)
        for image in range(1, len(chosen)):
            touched, gains = [x for x in tables if image in verdicts[x]], []
            for chosen[image] in range(len(versions)):
                gains.append(sign * sum(_ap50(tables[x], chosen, objects[x]) for x in touched))
            chosen[image] = np.argmax(gains)
        return [x for n, own in enumerate(versions) for x in own if chosen[x["image_id"]] == n]

    return [choose(-1), choose(1)]


def _ap50(table: np.ndarray, chosen: np.ndarray, objects: int) -> float:
    """`table` is one class's (N, 4) image, version, score and rightness, best score first."""
    found = table[chosen[table[:, 0].astype(int)] == table[:, 1], 3].cumsum()
    precision = np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1]
    return float(np.append(precision, 0)[np.searchsorted(found / objects, _RECALLS)].mean())

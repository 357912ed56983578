"""Cityscapes' official mask AP, computed by cityscapesscripts."""

import math
import tempfile
from collections import defaultdict
from copy import copy
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image

from priorseg.console import progress
from priorseg.data import Dataset, shapes
from priorseg.errors import UserError

Entry = dict[str, Any]


class OfficialCityscapes:
    """Unlike COCO's, it ignores objects under 100 pixels and detections on void labels."""

    def __init__(self, dataset: Dataset) -> None:
        if "instance_ids_file" not in dataset.records[0]:
            raise UserError(f"Cityscapes' metric needs its gtFine/ folder, not {dataset.name}.")
        self.dataset = dataset
        _scripts()

    def score(self, results: list[Entry]) -> dict[str, float]:
        """`results` are COCO's, with images numbered from 1 and classes by their index."""
        scripts, by_image = _scripts(), defaultdict(list)
        for result in results:
            by_image[result["image_id"]].append(result)
        matches: dict[str, Any] = {}
        options = copy(scripts.args)
        options.quiet = True
        scripts.setInstanceLabels(options)
        records = progress(self.dataset.records, description="Cityscapes' metric")
        # cityscapesscripts reads masks only from files, and calls a function that NumPy dropped.
        with (
            tempfile.TemporaryDirectory() as folder,
            patch.object(np, "in1d", np.isin, create=True),
        ):
            for number, record in enumerate(records, start=1):
                truth, listing = record["instance_ids_file"], Path(folder, "masks.txt")
                self._write(by_image[number], listing)
                options.predictionPath = folder
                objects = scripts.instances2dict([truth])
                matches |= scripts.matchGtWithPreds([str(listing)], [truth], objects, options)
        table = 100 * scripts.evaluateMatches(matches, options)[0]  # (classes, IoU thresholds)
        # The thresholds come from a range of floats, in which 0.75 is not exactly 0.75.
        columns = {"AP": options.overlaps > 0}
        columns |= {f"AP{x}": np.isclose(options.overlaps, x / 100) for x in (50, 75)}
        present = table[~np.isnan(table[:, 0])]
        return {
            name: float(present[:, at].mean()) if len(present) else math.nan
            for name, at in columns.items()
        }

    def _write(self, results: list[Entry], listing: Path) -> None:
        lines = []
        for index, result in enumerate(results):
            mask = Image.fromarray(shapes.decode(result["segmentation"]).view(bool))
            mask.save(listing.with_name(f"{index}.png"), compress_level=1)
            label = self.dataset.category_ids[result["category_id"]]
            lines.append(f"{index}.png {label} {result['score']}\n")
        listing.write_text("".join(lines))


def _scripts() -> Any:
    try:
        from cityscapesscripts.evaluation import evalInstanceLevelSemanticLabeling
    except ModuleNotFoundError as error:
        raise UserError("Cityscapes' metric needs `pip install cityscapesscripts`.") from error
    return evalInstanceLevelSemanticLabeling

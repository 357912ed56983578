"""The shift audit's page."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from priorseg.analysis import pages
from priorseg.analysis.dips import Curve
from priorseg.analysis.probes import Picture

_WORST, _MOST_CURVES, _CROP = 6, 48, 240


def finding(facts: dict[str, Any]) -> str:
    """The audit's result, in a sentence or two."""
    if not facts["objects"]:
        return "The detector found none of the objects that were moved."
    dip, error, grid = facts["dip"], facts["standard_error"], facts["grid"]
    period = ""
    if grid:
        period = (
            f"Scores repeat every {grid['period']} px. They are lowest with an object's centre "
            f"{grid['place']} px into the period, by {grid['depth']:.3f}."
        )
    if not facts["knows_levels"]:
        return period or "No period stands out in the scores."
    boundary = f"No dip on the cells' boundaries is detectable, in {facts['objects']} objects."
    if error is not None and abs(dip) > 2 * error:
        boundary = (
            f"On a cell's boundary, an object scores {abs(dip):.3f} {'less' if dip > 0 else 'more'}"
            f" than in its middle (standard error {error:.3f}, {facts['objects']} objects)."
        )
    return f"{boundary} {period}".strip()


def write_shift_page(
    out: Path, facts: dict[str, Any], curves: Sequence[Curve], picture_of: Callable[[int], Picture]
) -> None:
    profiles: list[str] = []
    for level in facts["levels"]:
        stride, means = level["stride"], level["profile"]
        labels: Any = {
            "xlabel": "the centre's place in its cell, px",
            "ylabel": "score, from its mean",
        }
        with pages.chart(profiles, title=f"Stride {stride}", **labels) as axes:
            axes.plot([*means, means[0]], color=pages.BLUE, linewidth=2)
            axes.axhline(0, color=pages.GRAY, linewidth=0.6)
            _mark(axes, [0, stride])
            reach = max(1.15 * abs(x) for own in facts["levels"] for x in [*own["profile"], 0.01])
            axes.set_ylim(-reach, reach)

    shown = []
    order = sorted(range(len(curves)), key=lambda x: -np.ptp(curves[x].scores))
    for rank, index in enumerate(order[:_MOST_CURVES]):
        curve, stride = curves[index], facts["curves"][index]["stride"]
        sources: list[str] = []
        size = (3.6, 2.2) if rank < _WORST else (2.6, 1.5)
        with pages.chart(sources, size, xlabel="shift, px", ylim=(-0.02, 1.02)) as axes:
            axes.plot(curve.scores, color=pages.BLUE)
            _mark(axes, np.flatnonzero(curve.phases(stride) == 0).tolist())
        if rank < _WORST:
            picture = picture_of(curve.image)
            shifts = (curve.scores.argmax(), curve.scores.argmin())
            sources += [pages.photo(_crop(picture, curve, stride, int(x))) for x in shifts]
        shown.append({"curve": facts["curves"][index], "sources": sources})
    worst, others = shown[:_WORST], shown[_WORST:]
    text = finding(pages.without_nan(facts))
    pages.write_report(
        out, "shift", facts, finding=text, profiles=profiles, worst=worst, others=others
    )


def _mark(axes: Any, boundaries: list[int]) -> None:
    for x in boundaries:
        axes.axvline(x, color=pages.RED, linewidth=0.8, linestyle=(0, (3, 3)))


def _crop(picture: Picture, curve: Curve, stride: int, shift: int) -> np.ndarray:
    """The object at that shift, under its level's grid."""
    offset = (0, shift) if curve.axis else (shift, 0)
    box = curve.box + offset * 2
    center, zoom = (box[:2] + box[2:]) / 2, _CROP / max(1.4 * (box[2:] - box[:2]).max(), 3 * stride)
    corner = _CROP / 2 - center * zoom
    # OpenCV puts a pixel's centre at a whole number.
    view = np.column_stack([np.eye(2) * zoom, corner + (zoom - 1) / 2])
    crop = cv2.warpAffine(picture.moved(offset), view, (_CROP, _CROP), borderValue=(255,) * 3)
    for axis, lines in enumerate((crop.transpose(1, 0, 2), crop)):
        places = np.arange(corner[axis] % (stride * zoom), _CROP, stride * zoom).astype(int)
        lines[places] = lines[places] // 2 + 127
    first, last = (box.reshape(2, 2) * zoom + corner).round().astype(int).tolist()
    cv2.rectangle(crop, first, last, (255, 200, 0), 2)
    return cv2.circle(crop, (_CROP // 2,) * 2, 4, (255, 60, 30), -1, cv2.LINE_AA)

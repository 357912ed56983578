"""What objects' scores, taken at every shift, say about a detector's grid.

A phase is where an object's centre lies in its cell: 0 on the boundary.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

_LEAST_EXPLAINED, _LEAST_DEPTH = 0.05, 0.002
_CHANCE = 1e-4  # for each of the periods that are tried


@dataclass
class Curve:
    """One object, moved along one axis."""

    image: int  # among the data's records
    annotation: int  # among the image's
    axis: int  # 0 is rightward
    center: float  # at shift 0, in the network's pixels
    box: np.ndarray  # XYXY, likewise
    scores: np.ndarray  # at the shifts 0, 1, 2, ...
    stride: int | None = None  # of the level that most often found it, if the detector says

    def phases(self, period: int) -> np.ndarray:
        return (round(self.center) + np.arange(len(self.scores))) % period

    def dip(self, period: int) -> float:
        """The mean score within an eighth of a cell of its middle, less that by its boundary."""
        away = np.abs(self.phases(period) / period - 0.5)
        return float(self.scores[away <= 1 / 8].mean() - self.scores[away >= 3 / 8].mean())


def profile(curves: Sequence[Curve], period: int) -> np.ndarray:
    """(period,): by phase, how far a score is above its object's mean."""
    phases = np.concatenate([x.phases(period) for x in curves])
    sums = np.bincount(phases, _centered(curves), period)
    return sums / np.bincount(phases, minlength=period).clip(1)


def find_period(curves: Sequence[Curve], longest: int) -> dict[str, Any] | None:
    """The "period" that best explains the scores, the "place" of its lowest, and its "depth"."""
    if not curves or not (values := _centered(curves)).any():
        return None

    # A slow drift fits any long period. Its steps from one shift to the next fit none.
    steps = np.concatenate([np.diff(x.scores) for x in curves])
    shares = {}
    for period in range(2, longest + 1):
        phases = [x.phases(period) for x in curves]
        if _fit(steps, np.concatenate([x[1:] for x in phases]))[1] < _CHANCE:
            shares[period] = _fit(values, np.concatenate(phases))[0]
    if max(shares.values(), default=0) < _LEAST_EXPLAINED:
        return None
    # A period's multiples explain as much as it does.
    period = min(x for x in shares if shares[x] >= 0.8 * max(shares.values()))
    means = profile(curves, period)
    if np.ptp(means) < _LEAST_DEPTH:
        return None
    # The middle of the low ground, which a flat or a noisy bottom does not move.
    lows = np.clip(means.min() + np.ptp(means) / 4 - means, 0, None)
    angle = np.angle(lows @ np.exp(2j * np.pi * np.arange(period) / period))
    place = round(angle / (2 * np.pi) * period) % period
    return {
        "period": period,
        "place": place,
        "depth": float(np.ptp(means)),
        "explained": float(shares[period]),
    }


def mean_dip(dips: Sequence[float]) -> dict[str, Any]:
    error = np.std(dips, ddof=1) / len(dips) ** 0.5 if len(dips) > 1 else np.nan
    mean = np.mean(dips) if dips else np.nan
    return {"objects": len(dips), "dip": float(mean), "standard_error": float(error)}


def _fit(values: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The adjusted share of the variance that the groups' means explain, and the F-test's p."""
    counts = np.bincount(groups)
    left = np.var(values - (np.bincount(groups, values) / counts.clip(1))[groups]) + 1e-18
    fitted, free = np.count_nonzero(counts) - 1, len(values) - np.count_nonzero(counts)
    if min(fitted, free) < 1 or values.var() < 1e-15:
        return 0.0, 1.0
    ratio = (values.var() - left) / fitted / (left / free)
    return 1 - left / values.var() * (fitted + free) / free, stats.f.sf(ratio, fitted, free)


def _centered(curves: Sequence[Curve]) -> np.ndarray:
    # Rounded, so that a constant score leaves exactly nothing.
    return np.concatenate([x.scores - x.scores.mean() for x in curves]).round(9)

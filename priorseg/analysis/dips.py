"""What objects' scores, taken at every shift, say about a detector's grid.

A phase is where an object's centre lies in its cell: 0 on the boundary.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# An autocorrelated wobble fits some period by chance, so a period must explain this much.
_LEAST_EXPLAINED = 0.05
_LEAST_DEPTH = 0.002


@dataclass
class Curve:
    """One object, moved along one axis."""

    image: int  # among the data's records
    annotation: int  # among the image's
    axis: int  # 0 is rightward
    center: float  # at shift 0, in the network's pixels
    box: np.ndarray  # XYXY, likewise
    scores: np.ndarray  # at the shifts 0, 1, 2, ...

    def phases(self, period: int) -> np.ndarray:
        return (round(self.center) + np.arange(len(self.scores))) % period

    def dip(self, period: int) -> float:
        """The mean score in the middle quarter of the cell, less that in the boundary's quarter."""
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

    def explained(period: int) -> float:
        fitted = profile(curves, period)[np.concatenate([x.phases(period) for x in curves])]
        # Adjusted, since a longer period has more values to fit noise with.
        freedom = max(len(values) - len(curves) - period, 1) / (len(values) - len(curves))
        return 1 - np.var(values - fitted) / np.var(values) / freedom

    shares = {x: explained(x) for x in range(2, longest + 1)}
    # A period's multiples explain as much as it does.
    period = min(x for x in shares if shares[x] >= 0.8 * max(shares.values()) or x == longest)
    means = profile(curves, period)
    if shares[period] < _LEAST_EXPLAINED or np.ptp(means) < _LEAST_DEPTH:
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


def _centered(curves: Sequence[Curve]) -> np.ndarray:
    # Rounded, so that a constant score leaves exactly nothing.
    return np.concatenate([x.scores - x.scores.mean() for x in curves]).round(9)

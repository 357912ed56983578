"""A variant beside the baseline, seed by seed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

CONFIDENCE = 0.95


def paired(
    values: Sequence[float | None], baseline: Sequence[float | None], higher_is_better: bool
) -> dict[str, Any]:
    """The mean of `values`, and Student's interval for their mean difference from `baseline`."""
    own, base = (np.array(x, float) for x in (values, baseline))
    differences, half = own - base, math.nan
    if len(own) > 1:
        error = differences.std(ddof=1) / math.sqrt(len(own))
        half = float(stats.t.ppf((1 + CONFIDENCE) / 2, len(own) - 1) * error)
    mean = float(differences.mean())
    if math.isnan(mean):
        verdict = "not measured"
    elif math.isnan(half):
        verdict = "too few seeds to tell"
    elif abs(mean) <= half:
        verdict = "no detectable difference"
    else:
        verdict = "better" if (mean > 0) == higher_is_better else "worse"
    return {
        "values": own.tolist(),
        "mean": float(own.mean()),
        "difference": mean,
        "interval": [mean - half, mean + half],
        "verdict": verdict,
    }

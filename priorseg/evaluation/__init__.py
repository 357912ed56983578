"""Scoring predictions."""

from priorseg.evaluation.coco import (
    COCOMetric,
    Scores,
    coco_results,
    format_scores,
    scores_for_json,
)

__all__ = ["COCOMetric", "Scores", "coco_results", "format_scores", "scores_for_json"]

"""Scoring predictions."""

from priorseg.evaluation.coco import (
    PROTOCOLS,
    COCOMetric,
    Scores,
    coco_results,
    format_scores,
    scores_for_json,
)

__all__ = ["PROTOCOLS", "COCOMetric", "Scores", "coco_results", "format_scores", "scores_for_json"]

"""Running a trained model, and drawing what it finds."""

from priorseg.inference.predictor import Predictor, load

__all__ = ["Predictor", "load"]

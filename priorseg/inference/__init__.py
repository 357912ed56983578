"""Running a trained model, and drawing what it finds."""

from priorseg.inference.loading import load
from priorseg.inference.predictor import Predictor, TorchPredictor

__all__ = ["Predictor", "TorchPredictor", "load"]

"""The model file, and weights from elsewhere."""

from priorseg.checkpoint.model_file import ModelCard, load_model, read_model, write_model

__all__ = ["ModelCard", "load_model", "read_model", "write_model"]

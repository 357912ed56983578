"""Whole models, with Detectron2's `forward(list[dict])`."""

"""What priorseg adds to Detectron2's R-CNN heads."""

"""What the detectors that predict at every point share: FCOS, CondInst and YOLOX."""

"""The parts of YOLOX (Ge et al. 2021)."""

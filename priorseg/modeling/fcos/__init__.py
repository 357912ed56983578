"""The parts of FCOS (Tian et al. 2019)."""

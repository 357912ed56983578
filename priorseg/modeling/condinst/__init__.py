"""The parts that CondInst (Tian et al. 2020) adds to FCOS."""

"""The thesis's four priors. None imports another, or any host model."""

from priorseg.priors.gada import GADA, RandomShift
from priorseg.priors.glrdn import GLRDN
from priorseg.priors.sgfem import SGFEM
from priorseg.priors.sodet import SODet

__all__ = ["GADA", "GLRDN", "SGFEM", "RandomShift", "SODet"]

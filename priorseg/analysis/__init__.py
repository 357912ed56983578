"""Whether a prior helps: the shift audit, the breakdown of a score, and studies over seeds."""

from priorseg.analysis.shift import audit_shifts

__all__ = ["audit_shifts"]

"""The shipped configs, by name."""

from priorseg.config import get_config, shipped_configs

__all__ = ["get_config", "shipped_configs"]

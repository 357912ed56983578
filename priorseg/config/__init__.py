"""Loading LazyConfigs, changing them safely, and fitting them to a data set."""

from priorseg.config.editing import add_priors, host, set_backbone, set_data, set_size
from priorseg.config.loading import get_config, shipped_configs
from priorseg.config.overrides import apply_overrides

__all__ = [
    "add_priors",
    "apply_overrides",
    "get_config",
    "host",
    "set_backbone",
    "set_data",
    "set_size",
    "shipped_configs",
]

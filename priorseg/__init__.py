"""Detection and instance segmentation with priors, on Detectron2."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from priorseg.bridge.registering import register

if TYPE_CHECKING:
    from priorseg import model_zoo
    from priorseg.inference import load

__version__ = "0.3.0"
__all__ = ["load", "model_zoo"]

MISSING_DETECTRON2 = (
    "priorseg needs Detectron2, which is not on PyPI. Install it with "
    "`conda install -c conda-forge detectron2`, or run `make env` in priorseg's checkout."
)

register()


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `priorseg --help` does not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'priorseg' has no attribute {name!r}")
    if find_spec("detectron2") is None:
        raise ModuleNotFoundError(MISSING_DETECTRON2, name="detectron2")
    if name == "load":
        return import_module("priorseg.inference").load
    return import_module("priorseg.model_zoo")

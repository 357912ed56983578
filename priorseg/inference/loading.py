"""Opening whatever a MODEL may be."""

from collections.abc import Sequence

import torch

from priorseg.checkpoint import read_model
from priorseg.files import StrPath
from priorseg.inference.predictor import Predictor, TorchPredictor
from priorseg.runtime import Runtime


def load(
    path: StrPath,
    device: str | torch.device | None = None,
    precision: str = "auto",
    trust: Sequence[type] = (),
) -> Predictor:
    """Open a run folder or a model file.

    Args:
        device: by default a GPU if there is one.
        precision: "float32", "bfloat16", "float16", or "auto" for the device's fastest.
        trust: classes of your own that the file may name.
    """
    runtime = Runtime(device, precision)
    return TorchPredictor(*read_model(path, trust), runtime, trust)

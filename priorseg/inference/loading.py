"""Opening whatever a MODEL may be."""

from collections.abc import Sequence
from pathlib import Path

import torch

from priorseg.checkpoint import read_model
from priorseg.export.formats import exported_file
from priorseg.files import StrPath
from priorseg.inference.exported import ExportedPredictor
from priorseg.inference.predictor import Predictor, TorchPredictor
from priorseg.modeling.compiling import compile_for_inference
from priorseg.runtime import Runtime


def load(
    path: StrPath,
    device: str | torch.device | None = None,
    precision: str = "auto",
    trust: Sequence[type] = (),
    compile: bool = False,
) -> Predictor:
    """Open a run folder, a model file or an exported file.

    Args:
        device: by default a GPU if there is one.
        precision: "float32", "bfloat16", "float16", or "auto" for the device's fastest. An
            exported file keeps its own.
        trust: classes of your own that the file may name.
        compile: for many pictures of few sizes. The first calls wait for torch.compile.
    """
    runtime = Runtime(device, precision)
    if exported := exported_file(Path(path)):
        return ExportedPredictor(*exported, runtime.device)
    predictor = TorchPredictor(*read_model(path, trust), runtime, trust)
    if compile:
        compile_for_inference(predictor.model)
    return predictor

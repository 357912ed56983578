"""TorchScript, run by torch."""

import io
import zipfile
from pathlib import Path

import numpy as np
import torch
import torchvision  # noqa: F401  (registers NMS and ROIAlign)

from priorseg.checkpoint.model_file import CARD_KEY
from priorseg.export.graph import Graph, tracing
from priorseg.export.onnx_file import Run
from priorseg.export.vetting import vetted


def write(graph: Graph, notes: dict[str, str], file: Path) -> None:
    with tracing():
        traced = torch.jit.trace(graph.module, (graph.sample,), check_trace=False)
        torch.jit.save(traced, buffer := io.BytesIO(), notes)
    file.write_bytes(buffer.getbuffer())


def is_torchscript(file: Path) -> bool:
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def read(file: Path, _device: torch.device) -> tuple[Run, dict[str, str]]:
    """It runs on the device that it was exported on."""
    notes = {CARD_KEY: b""}
    module = torch.jit.load(vetted(file), _extra_files=notes)
    device = next(module.parameters()).device

    @torch.no_grad()
    def run(rgb: np.ndarray) -> list[np.ndarray]:
        with torch.jit.optimized_execution(False):  # It would recompile for each new size.
            return [x.cpu().numpy() for x in module(torch.tensor(rgb, device=device))]

    return run, {key: value.decode() for key, value in notes.items() if value}

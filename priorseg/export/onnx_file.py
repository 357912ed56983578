"""ONNX, run by ONNX Runtime."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from priorseg.export.graph import INPUT, Graph, tracing
from priorseg.extras import optional

# Before 16, ROIAlign is silently half a pixel off.
OPSET = 17
Run = Callable[[np.ndarray], list[np.ndarray]]


def to_onnx(graph: Graph) -> Any:
    axes = {name: {0: "detections"} for name in graph.outputs} | {INPUT: {0: "height", 1: "width"}}
    if "masks" in axes:
        axes["masks"] |= {1: "height", 2: "width"}
    onnx, buffer = optional("onnx", "onnx"), io.BytesIO()
    with tracing():
        torch.onnx.export(
            graph.module,
            (graph.sample,),
            buffer,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=list(graph.outputs),
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())


def write(graph: Graph, notes: dict[str, str], file: Path) -> None:
    model = to_onnx(graph)
    optional("onnx", "onnx").helper.set_model_props(model, notes)
    file.write_bytes(model.SerializeToString())


def read(file: Path, device: torch.device) -> tuple[Run, dict[str, str]]:
    runtime = optional("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    # Threads that spin between pictures would take the cores from reading and drawing.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda" and "CUDAExecutionProvider" in runtime.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index}))
    session = runtime.InferenceSession(file.read_bytes(), options, providers)
    return lambda rgb: session.run(None, {INPUT: rgb}), session.get_modelmeta().custom_metadata_map

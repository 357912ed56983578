"""OpenVINO's .xml and .bin, in float32, bfloat16 or int8."""

import ctypes
import logging
import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from priorseg.checkpoint.model_file import CARD_KEY
from priorseg.export.graph import Graph
from priorseg.export.onnx_file import Run, to_onnx
from priorseg.extras import optional

_LARGE_MATRIX = 2**19  # an R-CNN's hidden layers; smaller ones give boxes, scores and kernels
# What a network does between one convolution and the next.
_LAYERS = {
    *("Add", "Multiply", "Relu", "Sigmoid", "Swish", "MaxPool", "Interpolate", "Concat"),
    *("MVN", "GroupNormalization", "Reshape", "FakeQuantize"),
}


def write(
    graph: Graph,
    notes: dict[str, str],
    file: Path,
    precision: str = "float32",
    calibration: Sequence[np.ndarray] = (),
) -> None:
    """`calibration` are the pictures on which int8's ranges are measured."""
    openvino = optional("openvino", "openvino")
    model = _core().read_model(to_onnx(graph).SerializeToString())
    if precision == "int8":
        with _signal_stack_kept():
            model = _quantized(model.clone(), calibration)  # The copy has no loose nodes.
    # Left to itself, OpenVINO computes even boxes and indices in bfloat16.
    coarse = set() if precision == "float32" else _network(model)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # The mark is to go in OpenVINO 2027.
        for node in (x for x in model.get_ordered_ops() if x.get_name() not in coarse):
            node.get_rt_info()["precise_0"] = ""
    for key, value in (notes | {"precision": precision}).items():
        model.set_rt_info(value, key)
    openvino.save_model(model, file, compress_to_fp16=False)


def read(file: Path, _device: torch.device) -> tuple[Run, dict[str, str]]:
    core = _core()
    model = core.read_model(file)
    notes = {
        x: model.get_rt_info(x).astype(str) for x in (CARD_KEY, "precision") if model.has_rt_info(x)
    }
    settings: dict[str, object] = {"INFERENCE_NUM_THREADS": torch.get_num_threads()}
    if notes.get("precision") == "float32":
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda rgb: list(request.infer([rgb]).values()), notes


@cache
def _core() -> Any:
    """One for the process.

    Each core swaps in a signal stack of its own. Two that end in the order they began leave a
    freed one in place, and the next signal, such as Ctrl-C, is a segmentation fault.
    """
    return optional("openvino", "openvino").Core()


@contextmanager
def _signal_stack_kept() -> Iterator[None]:
    """For NNCF, which makes cores of its own."""
    if sys.platform != "linux":
        yield
        return
    libc, stack = ctypes.CDLL(None), (ctypes.c_size_t * 3)()
    libc.sigaltstack(None, stack)
    try:
        yield
    finally:
        libc.sigaltstack(stack, None)


def _sources(node: Any) -> set[str]:
    return {x.get_node().get_name() for x in node.input_values()}


def _has_weights(node: Any) -> bool:
    kind = node.get_type_name()
    if kind == "MatMul":
        source = node.input_value(1).get_node()
        return source.get_type_name() == "Constant" and math.prod(source.shape) >= _LARGE_MATRIX
    return "Convolution" in kind


def _network(model: Any) -> set[str]:
    """The names of the layers with weights, and of what lies on a way from one to another."""
    nodes = model.get_ordered_ops()
    after: set[str] = set()
    before: set[str] = set()
    for node in nodes:
        if _has_weights(node) or (node.get_type_name() in _LAYERS and _sources(node) & after):
            after.add(node.get_name())
    for node in reversed(nodes):
        users = {x.get_node().get_name() for y in node.outputs() for x in y.get_target_inputs()}
        if _has_weights(node) or (node.get_name() in after and users & before):
            before.add(node.get_name())
    return before


def _quantized(model: Any, pictures: Sequence[np.ndarray]) -> Any:
    nncf = optional("nncf", "openvino")
    nncf.set_log_level(logging.ERROR)
    # NNCF knows only the nodes that pixels flow through.
    network, flowing, others = _network(model), {model.get_parameters()[0].get_name()}, []
    for node in model.get_ordered_ops():
        if _sources(node) & flowing and node.get_type_name() != "ShapeOf":
            flowing.add(node.get_name())
            others += [] if node.get_name() in network else [node.get_friendly_name()]
    return nncf.quantize(
        model,
        nncf.Dataset(pictures),
        subset_size=len(pictures),
        preset=nncf.QuantizationPreset.MIXED,
        ignored_scope=nncf.Scope(names=others, validate=False),
    )

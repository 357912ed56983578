"""Packages that come with an extra."""

import os
import sys
from importlib import import_module
from typing import Any

from priorseg.errors import UserError


def optional(module: str, extra: str) -> Any:
    if extra == "onnx":
        # Read as ONNX Runtime starts. Its own switch comes too late to stop the first report.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if extra == "openvino":
        # Without this package, OpenVINO and NNCF report nothing to their makers.
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(f"This needs {module}: pip install 'priorseg[{extra}]'.") from error

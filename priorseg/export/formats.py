"""The formats by name, and telling which one a file has."""

from pathlib import Path
from types import ModuleType

from priorseg.export import onnx_file, openvino_file, torchscript_file

FORMATS: dict[str, ModuleType] = {
    "onnx": onnx_file,
    "torchscript": torchscript_file,
    "openvino": openvino_file,
}
SUFFIXES = {"onnx": ".onnx", "torchscript": ".ts", "openvino": ".xml"}


def exported_file(path: Path) -> tuple[Path, str] | None:
    """The file and its format, if `path` is an export, or a folder with one and no run."""
    if path.is_dir() and not any(path.glob("model_*.pth")):
        files = [path / f"model{x}" for x in SUFFIXES.values()]
        path = next(filter(Path.is_file, files), path)
    if not path.is_file():
        return None
    for name in ("onnx", "openvino"):
        if path.suffix.lower() == SUFFIXES[name]:
            return path, name
    return (path, "torchscript") if torchscript_file.is_torchscript(path) else None

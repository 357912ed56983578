"""Opening weight files without running code from them."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from detectron2.utils.file_io import PathManager
from torch import Tensor

from priorseg.errors import UserError
from priorseg.files import StrPath

State = dict[str, Tensor]

# Other trainers, YOLOX's among them, leave a NumPy number such as the best AP beside the weights.
_NUMPY_NUMBERS: list[Any] = [
    *((np.float64(0).__reduce__()[0], f"numpy.{x}.multiarray.scalar") for x in ("core", "_core")),
    np.dtype,
    *(type(np.dtype(x)) for x in ("float32", "float64", "int64")),
]


def local_file(path: StrPath) -> Path:
    """Fetches a `timm://`, `detectron2://` or web path; a run folder means its best model."""
    try:
        file = Path(PathManager.get_local_path(str(path)))
    except OSError as error:
        raise UserError(f"Cannot fetch {path}: {error}") from error
    if file.is_dir():
        finished = [x for x in (file / "model_best.pth", file / "model_final.pth") if x.is_file()]
        if not finished:
            raise UserError(f"{path} holds no model_best.pth or model_final.pth.")
        return finished[0]
    if not file.is_file():
        raise UserError(f"There is no file or run folder {path}.")
    return file


def read_checkpoint(path: StrPath) -> dict[str, Any]:
    """The file's content, with its weights as tensors under "model"."""
    file = local_file(path)
    try:
        if file.suffix == ".pkl":
            with file.open("rb") as stream:
                content = _ArraysOnly(stream, encoding="latin1").load()
        elif file.suffix == ".safetensors":
            content = safetensors.torch.load_file(file)
        else:
            with torch.serialization.safe_globals(_NUMPY_NUMBERS):
                content = torch.load(file, map_location="cpu", weights_only=True)
        content = content if "model" in content else {"model": content.get("blobs", content)}
        return content | {
            "model": {name: torch.as_tensor(x) for name, x in content["model"].items()}
        }
    except Exception as error:  # A damaged pickle can raise anything.
        raise UserError(
            f"{file} is damaged, is not a file of weights, or holds objects that could run code."
        ) from error


class _ArraysOnly(pickle.Unpickler):
    """Detectron2's model zoo is pickled dicts of numpy arrays."""

    def find_class(self, module: str, name: str) -> Any:
        array = np.empty(1)
        makers = [array.__reduce__()[0], array.__reduce_ex__(5)[0], np.ndarray, np.dtype]
        allowed = {maker.__name__: maker for maker in makers}  # type: ignore[union-attr]
        if module.split(".")[0] == "numpy" and name in allowed:
            return allowed[name]
        if (module, name) in [("collections", "OrderedDict"), ("_codecs", "encode")]:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"{module}.{name} is not array data")

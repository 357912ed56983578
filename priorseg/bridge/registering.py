"""Adds to Detectron2 as it is imported, so that `import priorseg` need not wait for it."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

ARCHITECTURE = "PriorsegModel"
_EXPORT = "detectron2.export"


def register() -> None:
    for name in _ADDITIONS.keys() & sys.modules.keys():
        _ADDITIONS[name](sys.modules[name])
    sys.meta_path.insert(0, _Finder())


def _add_architecture(module: ModuleType) -> None:
    # A function, since a wrapping module would change the weights' names.
    def build(cfg: Any) -> Any:
        return import_module("priorseg.bridge.yacs").build_model(cfg)

    build.__name__ = ARCHITECTURE
    if ARCHITECTURE not in module.META_ARCH_REGISTRY:
        module.META_ARCH_REGISTRY.register(build)


def _silence_telemetry(module: ModuleType) -> None:
    """iopath's does nothing here but print a traceback."""
    module.PathManager.set_logging(False)


_ADDITIONS = {
    "detectron2.modeling.meta_arch.build": _add_architecture,
    "detectron2.utils.file_io": _silence_telemetry,
}


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in (*_ADDITIONS, _EXPORT) else None
        if spec is not None and spec.origin is not None:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if self.name in _ADDITIONS:
            super().exec_module(module)
            _ADDITIONS[self.name](module)
        elif "from .api import *" in (self.get_source(self.name) or "").splitlines():
            _export_without_caffe2(module)
        else:
            super().exec_module(module)


def _export_without_caffe2(package: ModuleType) -> None:
    """v0.6's `detectron2.export` imports Caffe2, which is gone. Its other parts still work."""

    def no_caffe2(*_: object) -> None:
        raise NotImplementedError("PyTorch no longer has Caffe2. Use --export-method tracing.")

    scripts = import_module(f"{_EXPORT}.torchscript")
    vars(package).update(
        TracingAdapter=import_module(f"{_EXPORT}.flatten").TracingAdapter,
        dump_torchscript_IR=scripts.dump_torchscript_IR,
        scripting_with_instances=scripts.scripting_with_instances,
        add_export_config=lambda cfg: cfg,
        Caffe2Tracer=no_caffe2,
    )

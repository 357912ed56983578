"""Where a model runs and at what precision."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from priorseg.errors import UserError, require_choice

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


class Runtime:
    """A device and a precision. "auto" is the fastest precision that the device has natively."""

    def __init__(self, device: str | torch.device | None = None, precision: str = "auto") -> None:
        require_choice("The precision", precision, ["auto", *_DTYPES])
        try:
            self.device = torch.empty(0, device=device or default_device()).device
        except (RuntimeError, AssertionError) as error:
            raise UserError(f"Cannot use the device {device!r} ({error}). Try cpu.") from error
        self.precision = fastest_precision(self.device) if precision == "auto" else precision
        self.dtype = _DTYPES[self.precision]
        if self.device.type == "cpu":
            _keep_freed_memory()

    def autocast(self) -> AbstractContextManager[object]:
        if self.precision == "float32":
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, self.dtype)

    @contextmanager
    def repeatable(self) -> Iterator[None]:
        """On a CPU, threads add gradients up in a fixed order. A GPU would lose speed by it."""
        if self.device.type != "cpu" or torch.are_deterministic_algorithms_enabled():
            yield
            return
        mode: Any = torch.utils.deterministic
        fills, mode.fill_uninitialized_memory = mode.fill_uninitialized_memory, False
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(False)
            mode.fill_uninitialized_memory = fills

    def __str__(self) -> str:
        return f"{self.device} in {self.precision}"


@contextmanager
def collector_paused() -> Iterator[None]:
    """For making millions of objects, which would set the garbage collector off again and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # This makes them old without walking them.
        gc.freeze()
        gc.unfreeze()
        if collecting:
            gc.enable()


def fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.get_device_capability(device)[0] >= 8 else "float16"
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def _keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel and faulting it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)

"""Time and peak memory, each in a process of its own."""

import multiprocessing
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result, and the peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_with_memory, function, *arguments).result()


def _with_memory(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    result = function(*arguments)
    # `ru_maxrss` would carry the parent's peak over.
    lines = Path("/proc/self/status").read_text().splitlines()
    return result, next(int(x.split()[1]) for x in lines if x.startswith("VmHWM")) / 1e6


def command(
    *words: object, program: tuple[object, ...] = ("-m", "priorseg")
) -> tuple[float, float]:
    """The seconds and the peak GB of a whole command."""
    return in_fresh_process(_run, [sys.executable, *map(str, program), *map(str, words)])[0]


def _run(words: list[str]) -> tuple[float, float]:
    start = time.perf_counter()
    done = subprocess.run(words, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    assert done.returncode == 0, done.stderr[-2000:]
    return seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6

"""Reading and writing files so that a failure names the file and spoils nothing."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from priorseg.errors import UserError

StrPath = str | os.PathLike[str]


@contextmanager
def replaced_atomically(path: StrPath, durable: bool = True) -> Iterator[Path]:
    """Yields a scratch file, which takes the place of `path` only if the block completes.

    Args:
        durable: wait for the disk, or a power cut could leave the name on half a file.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name[:50]}.{os.getpid()}.partial")
    try:
        yield scratch
        if durable:
            with scratch.open("rb") as stream:
                os.fsync(stream.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    """In UTF-8, or in the UTF-16 that Windows' tools write."""
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error


def write_json(path: StrPath, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def write_text(path: StrPath, text: str) -> None:
    with replaced_atomically(path) as scratch:
        # A file's name may hold bytes that are not text.
        scratch.write_text(text, "utf-8", errors="backslashreplace")

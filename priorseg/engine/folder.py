"""A run's folder: who may write to it, and what in it is the last good state."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from detectron2.utils import comm

from priorseg.errors import UserError
from priorseg.files import write_text

_LAST_CHECKPOINT = "last_checkpoint"
FINAL, BEST = "model_final.pth", "model_best.pth"


def numbered_checkpoints(folder: Path) -> list[Path]:
    return sorted(folder.glob("model_[0-9]*[0-9].pth"))


def last_checkpoint(folder: Path) -> Path | None:
    """The one that Detectron2's tag names; the newest where a kill or a user left no such file."""
    tag = folder / _LAST_CHECKPOINT
    named = [folder / tag.read_text().strip()] if tag.is_file() else []
    candidates = [*named, folder / FINAL, *reversed(numbered_checkpoints(folder))]
    return next((x for x in candidates if x.is_file()), None)


def tag_last_checkpoint(file: Path) -> None:
    write_text(file.with_name(_LAST_CHECKPOINT), file.name)


def refuse_to_overwrite(folder: Path, resume: bool) -> None:
    models = [*folder.glob("model_*.pth"), *folder.glob("step1/model_*.pth")]
    has_own_names = any((folder / x).exists() for x in ("config.yaml", "metrics.json"))
    is_foreign = has_own_names and not models and not (folder / "log.txt").exists()
    # Every rank looks before any of them writes.
    if len(set(comm.all_gather(len(models)))) > 1:
        raise UserError(f"The machines see different files in {folder}. They must share it.")
    if is_foreign:
        raise UserError(
            f"{folder} holds files that training would overwrite. Choose another folder."
        )
    if models and not resume:
        raise UserError(f"{folder} already holds a run. Add --resume, or choose another folder.")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keeps a second run out of the folder. The claim ends with the process, however that ends."""
    with ExitStack() as stack:
        if comm.is_main_process():
            folder.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context((folder / ".lock").open("a"))
            try:
                os.lockf(lock.fileno(), os.F_TLOCK, 0)
            except (BlockingIOError, PermissionError) as error:
                raise UserError(f"Another process is training in {folder}.") from error
            except OSError:
                pass  # Some cluster file systems have no locks.
            for scratch in folder.rglob(".*.[0-9]*.partial"):
                scratch.unlink()
        comm.synchronize()
        yield


def rewind_metrics(folder: Path, first_iter: int) -> None:
    """Drops what was logged after the checkpoint, and a line that a kill cut short."""
    file, kept = folder / "metrics.json", []
    for line in file.read_text(errors="replace").splitlines() if file.exists() else ():
        with suppress(ValueError):
            if json.loads(line)["iteration"] < first_iter:
                kept.append(f"{line}\n")
    write_text(file, "".join(kept))

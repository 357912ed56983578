"""What a user sees in the terminal, and what goes to a run's log instead."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from priorseg.errors import message_for


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if os.environ.get("RANK", "0") == "0":
            tqdm.write(self.format(record), file=sys.stderr)


_TERMINAL = _AboveProgressBars()


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the next checkpoint, and not for each line."""


@contextmanager
def reporting_mistakes() -> Iterator[None]:
    """Show priorseg's messages; turn what a user can mend into a message and exit status 2."""
    # Detectron2's anchor generator calls torch.meshgrid in a way that a user cannot mend.
    warnings.filterwarnings("ignore", "torch.meshgrid")
    # Pillow warns of large images below priorseg's own limit, and of harmless faults in EXIF.
    warnings.filterwarnings("ignore", module="PIL")
    try:
        with _handling(_TERMINAL, ["priorseg"]):
            yield
    except KeyboardInterrupt as interrupt:
        raise SystemExit(128 + signal.SIGINT) from interrupt
    except Exception as error:
        if (message := message_for(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        raise SystemExit(2) from error


@contextmanager
def logging_to(folder: Path) -> Iterator[None]:
    """Detectron2's detailed log, and priorseg's, go to `folder`/log.txt."""
    from detectron2.utils.comm import get_rank

    folder.mkdir(parents=True, exist_ok=True)
    handler = _LogFile(
        folder / f"log.txt{f'.rank{get_rank()}' if get_rank() else ''}",
        encoding="utf-8",
        errors="backslashreplace",
    )
    handler.setFormatter(logging.Formatter("[%(asctime)s] %(name)s %(levelname)s: %(message)s"))
    with _handling(handler, ["priorseg", "detectron2", "fvcore"]):
        yield


@contextmanager
def _handling(handler: logging.Handler, names: list[str]) -> Iterator[None]:
    levels = {logging.getLogger(name): logging.getLogger(name).level for name in names}
    for logger in levels:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
            logger.removeHandler(handler)
        handler.close()


def progress(items: Iterable[Any] | None = None, *, description: str, **options: Any) -> tqdm:
    """A bar with the time left. Into a file, it is redrawn only twice a minute."""
    from detectron2.utils.comm import is_main_process

    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        items,
        description,
        mininterval=interval,
        maxinterval=interval,
        smoothing=0.05,
        disable=not is_main_process(),
        **options,
    )

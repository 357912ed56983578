"""Ctrl-C and SIGTERM: finish the step, save, stop."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from detectron2.engine import HookBase
from detectron2.utils import comm

from priorseg.engine.checkpoints import Checkpoints

logger = logging.getLogger(__name__)
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Sooner than this, a second signal is a launcher passing the first one on.
_ECHO_SECONDS = 2


class Interrupts(HookBase):
    """A second Ctrl-C stops at once, without saving."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self.checkpoints, self.received, self.since, self.may_cut_in = checkpoints, 0, 0.0, False

    @contextmanager
    def listening(self) -> Iterator[None]:
        numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        before = {x: signal.signal(x, self._receive) for x in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        if (
            self.received
        ):  # It came as the run ended, and must keep SODet's next step from starting.
            _stop(self.received)

    @contextmanager
    def between_steps(self) -> Iterator[None]:
        """For long work that changes no weight. Whatever ends it early, the run is saved."""
        self.may_cut_in = True
        try:
            yield
        except BaseException:
            self.may_cut_in = False
            self._save()
            raise
        self.may_cut_in = False

    def after_step(self) -> None:
        if number := max(comm.all_gather(self.received)):
            self._save()
            comm.synchronize()
            _stop(number)

    def _save(self) -> None:
        self.checkpoints.save()
        logger.warning("Saved after iteration %d. Go on with --resume.", self.checkpoints.done)

    def _receive(self, number: int, _frame: object) -> None:
        insists = self.received == number == signal.SIGINT
        if not self.received:
            self.received, self.since = number, time.monotonic()
        if self.may_cut_in or (insists and time.monotonic() > self.since + _ECHO_SECONDS):
            self.may_cut_in = False
            _stop(number)


def _stop(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

"""Reporting between steps."""

from pathlib import Path

from detectron2.engine import HookBase, default_writers
from detectron2.utils import comm

from priorseg.console import progress
from priorseg.engine.folder import rewind_metrics


class Logs(HookBase):
    """Detectron2's logs. Every rank has this hook, since all take part in the trainer's report."""

    def __init__(self, folder: Path, first_iter: int, max_iter: int, period: int) -> None:
        self.period, self.written, self.writers = period, -1, []
        if comm.is_main_process():
            rewind_metrics(folder, first_iter)
            self.writers = default_writers(str(folder), max_iter)

    def after_step(self) -> None:
        if (self.trainer.iter + 1) % self.period == 0:
            self.trainer.report()
            self.write()

    def write(self) -> None:
        if self.written < self.trainer.storage.iter:
            self.written = self.trainer.storage.iter
            for writer in self.writers:
                writer.write()

    def after_train(self) -> None:
        for writer in self.writers:
            writer.close()


class ProgressBar(HookBase):
    def before_train(self) -> None:
        self.bar = progress(
            description="Training", total=self.trainer.max_iter, initial=self.trainer.start_iter
        )

    def after_step(self) -> None:
        if history := self.trainer.storage.histories().get("total_loss"):
            self.bar.set_postfix(loss=f"{history.median(20):.3f}", refresh=False)
        self.bar.update()

    def after_train(self) -> None:
        self.bar.close()

"""Learning-rate warm-up, counted in iterations."""

from fvcore.common.param_scheduler import ParamScheduler


class WarmUp(ParamScheduler):
    """Ramps `scheduler` up from `start` times its value, over `iters` or a tenth of the run."""

    def __init__(
        self, scheduler: ParamScheduler, iters: int, max_iter: int, start: float = 0.001
    ) -> None:
        self.scheduler, self.start = scheduler, start
        self.length = min(iters / max_iter, 0.1)

    def __call__(self, where: float) -> float:
        ramp = self.start + (1 - self.start) * where / self.length if where < self.length else 1
        # The trainer asks once more after its last step, and some schedulers refuse 1.0.
        return ramp * self.scheduler(min(where, 1 - 1e-9))

"""Learning-rate warm-up."""

from fvcore.common.param_scheduler import ParamScheduler


class WarmUp(ParamScheduler):
    """Ramps `scheduler` up from `start` times its value.

    Args:
        iters, share: the ramp lasts this many iterations or this share of the run, whichever is
            less. None leaves it to the share.
        power: 1 is a straight ramp; YOLOX's is 2.
    """

    def __init__(
        self,
        scheduler: ParamScheduler,
        iters: int | None,
        max_iter: int,
        share: float = 0.1,
        start: float = 0.001,
        power: float = 1.0,
    ) -> None:
        self.scheduler, self.start, self.power = scheduler, start, power
        self.length = share if iters is None else min(iters / max_iter, share)

    def __call__(self, where: float) -> float:
        done = (where / self.length) ** self.power if where < self.length else 1
        # The trainer asks once more after its last step, and some schedulers refuse 1.0.
        return (self.start + (1 - self.start) * done) * self.scheduler(min(where, 1 - 1e-9))

"""An exponential moving average of a model's weights, as YOLOX keeps it."""

import math
from copy import deepcopy

import torch
from detectron2.engine import HookBase
from torch import Tensor, nn

_RAMP_STEPS = 2000


class MovingAverage(HookBase):
    """Keeps `average` up to date. The decay ramps up from 0, so a short run loses nothing."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.model, self.decay = model, decay
        self.average = deepcopy(model).requires_grad_(False).eval()

    @torch.no_grad()
    def after_step(self) -> None:
        decay = self.decay * (1 - math.exp(-(self.trainer.iter + 1) / _RAMP_STEPS))
        averages, weights = (
            [x for x in model.state_dict().values() if x.is_floating_point()]
            for model in (self.average, self.model)
        )
        torch._foreach_lerp_(averages, weights, 1 - decay)

    # A checkpoint's own weights are the average, so the trained ones are the hook's state.
    def state_dict(self) -> dict[str, Tensor]:
        return {name: x.cpu() for name, x in self.model.state_dict().items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.model.load_state_dict(state)

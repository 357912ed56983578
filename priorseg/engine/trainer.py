"""One optimiser step."""

import time
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import torch
from detectron2.engine import SimpleTrainer
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from priorseg.runtime import Runtime


class Trainer(SimpleTrainer):
    """Detectron2's loop, with mixed precision on any device, accumulation and clipping.

    Args:
        accumulation: how many batches' gradients are averaged into one step.
        clip_norm: the largest norm of the whole gradient; None does not clip.
    """

    def __init__(
        self,
        *,
        model: nn.Module,
        data_loader: Iterable[Any],
        optimizer: torch.optim.Optimizer,
        runtime: Runtime,
        accumulation: int = 1,
        clip_norm: float | None = None,
    ) -> None:
        super().__init__(model=model, data_loader=data_loader, optimizer=optimizer)
        self.runtime, self.accumulation, self.clip_norm = runtime, accumulation, clip_norm
        self.scaler = torch.GradScaler(runtime.device.type, enabled=runtime.precision == "float16")

    def run_step(self) -> None:
        self.optimizer.zero_grad()
        means: dict[str, Tensor] = {}
        data_time = 0.0
        for batches_left in reversed(range(self.accumulation)):
            start = time.perf_counter()
            batch = next(self._data_loader_iter)
            data_time += time.perf_counter() - start
            stays_local = batches_left and isinstance(self.model, DistributedDataParallel)
            with self.model.no_sync() if stays_local else nullcontext():
                with self.runtime.autocast():
                    losses = self.model(batch)
                total = torch.stack(list(losses.values())).sum()
                self.scaler.scale(total / self.accumulation).backward()
            for name, loss in losses.items():
                means[name] = means.get(name, 0) + loss.detach() / self.accumulation
        # Raises on a loss that is not finite, before the weights are spoilt.
        self._write_metrics(means, data_time)
        if self.clip_norm is not None:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"grad_scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state.get("grad_scaler"):
            self.scaler.load_state_dict(state["grad_scaler"])

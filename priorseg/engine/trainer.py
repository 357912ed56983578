"""One optimiser step."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from statistics import fmean
from typing import Any, NamedTuple

import torch
from detectron2.engine import SimpleTrainer
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from priorseg.engine import seeds
from priorseg.errors import UserError
from priorseg.runtime import Runtime

_GRADIENT = "the gradient"
_MOST_UNREPORTED = 20


class _Step(NamedTuple):
    iteration: int
    images: list[str]
    data_time: float
    values: dict[str, Any]  # the losses, and the gradient's norm


class Trainer(SimpleTrainer):
    """Detectron2's loop, with mixed precision on any device, accumulation and clipping.

    Args:
        accumulation: how many batches' gradients are averaged into one step.
        clip_norm: the largest norm of the whole gradient; None does not clip.
        seed: what the model draws at random depends on it and on the iteration alone.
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
        seed: int = 0,
    ) -> None:
        super().__init__(model=model, data_loader=data_loader, optimizer=optimizer)
        self.runtime, self.accumulation, self.clip_norm = runtime, accumulation, clip_norm
        self.scaler = torch.GradScaler(runtime.device.type, enabled=runtime.precision == "float16")
        self.seed = seed
        self._unreported: list[_Step] = []

    def run_step(self) -> None:
        self.optimizer.zero_grad()
        start = time.perf_counter()
        batches = [next(self._data_loader_iter) for _ in range(self.accumulation)]
        images = [str(x.get("file_name")) for batch in batches for x in batch]
        step = _Step(self.iter + 1, images, time.perf_counter() - start, {})
        seeds.seed_at(self.seed, seeds.STEP, self.iter, comm.get_rank())
        with self._explaining(step), self.runtime.repeatable():
            for number, batch in enumerate(batches, start=1):
                for name, loss in self._backpropagate(batch, number == len(batches)).items():
                    step.values[name] = step.values.get(name, 0) + loss.detach() / len(batches)
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.get_total_norm(
            [x.grad for x in self.model.parameters() if x.grad is not None]
        )
        if self.clip_norm is not None:
            nn.utils.clip_grads_with_norm_(self.model.parameters(), self.clip_norm, norm)
        if not self.scaler.is_enabled():  # The scaler expects overflows, and skips those steps.
            step.values[_GRADIENT] = norm
        self._unreported.append(step)
        if self.runtime.device.type == "cpu" or len(self._unreported) >= _MOST_UNREPORTED:
            self.report()
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def report(self) -> None:
        """Logs the steps since the last call, and stops if one was not finite. All ranks call it.

        Reading a loss waits for a GPU, so it is put off; but nothing is saved before it is done.
        """
        if not self._unreported:
            return
        own, self._unreported = self._unreported, []
        numbers = iter(torch.stack([x for step in own for x in step.values.values()]).tolist())
        own = [x._replace(values={name: next(numbers) for name in x.values}) for x in own]
        for steps in zip(*comm.all_gather(own), strict=True):
            _require_finite(steps)
            names = [name for name in steps[0].values if name != _GRADIENT]
            losses = {name: fmean(x.values[name] for x in steps) for name in names}
            data_time = max(x.data_time for x in steps)
            total = sum(losses.values())
            get_event_storage().put_scalars(**losses, total_loss=total, data_time=data_time)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"grad_scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The optimiser's settings stay the config's, so that a resumed run can lower its rate."""
        settings = [x | {"initial_lr": x["lr"]} for x in self.optimizer.param_groups]
        super().load_state_dict(state)
        for group, own in zip(self.optimizer.param_groups, settings, strict=True):
            group.update(own)
        if state.get("grad_scaler"):
            self.scaler.load_state_dict(state["grad_scaler"])

    def _backpropagate(self, batch: Any, is_last: bool) -> dict[str, Tensor]:
        stays_local = not is_last and isinstance(self.model, DistributedDataParallel)
        with self.model.no_sync() if stays_local else nullcontext():
            with self.runtime.autocast():
                losses = self.model(batch)
            total = torch.stack(list(losses.values())).sum()
            self.scaler.scale(total / self.accumulation).backward()
        return losses

    @contextmanager
    def _explaining(self, step: _Step) -> Iterator[None]:
        try:
            yield
        except FloatingPointError as error:  # An R-CNN finds this out before it has a loss.
            if comm.get_world_size() == 1:
                self.report()
            raise _not_finite(["the proposals"], step.iteration, step.images) from error
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise UserError(
                "A batch is too small for BatchNorm. Raise --size or --batch."
            ) from error


def _require_finite(steps: tuple[_Step, ...]) -> None:
    """`steps` are the ranks' shares of one iteration."""
    faults = [[name for name, x in step.values.items() if not math.isfinite(x)] for step in steps]
    # A bad loss spoils every rank's gradient, so the gradient alone points at no image.
    if any(set(x) - {_GRADIENT} for x in faults):
        faults = [[name for name in names if name != _GRADIENT] for names in faults]
    if any(faults):
        images = [x for step, own in zip(steps, faults, strict=True) if own for x in step.images]
        raise _not_finite(sorted({x for own in faults for x in own}), steps[0].iteration, images)


def _not_finite(terms: list[str], iteration: int, images: list[str]) -> UserError:
    return UserError(
        f"At iteration {iteration}, {' and '.join(terms)} became infinite or NaN, on "
        f"{', '.join(images)}.\nNothing has been saved since. Look at those images' labels, lower "
        "optimizer.lr or use --precision float32, and add --resume to go on from the last "
        "checkpoint."
    )

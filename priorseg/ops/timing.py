"""What starts partway through a run."""

import torch
from detectron2.utils.events import get_event_storage


class Onset:
    """Goes by the iteration in Detectron2's `EventStorage`, so it survives a resume."""

    def __init__(self, fraction: float, max_iter: int) -> None:
        self.iteration = round(fraction * max_iter)
        self.was_reached = self.iteration <= 0

    def reached(self) -> bool:
        """A compiled graph gets the last answer, or it would be compiled for each iteration."""
        if not torch.compiler.is_compiling():
            self.was_reached = self.iteration <= 0 or get_event_storage().iter >= self.iteration
        return self.was_reached

"""What starts partway through a run."""

from detectron2.utils.events import get_event_storage


class Onset:
    """Goes by the iteration in Detectron2's `EventStorage`, so it survives a resume."""

    def __init__(self, fraction: float, max_iter: int) -> None:
        self.iteration = round(fraction * max_iter)

    def reached(self) -> bool:
        return self.iteration <= 0 or get_event_storage().iter >= self.iteration

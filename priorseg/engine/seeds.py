"""Random numbers that depend on a place in the run, and not on what was drawn before it.

So a resumed run needs no saved random state, and no count of workers changes a batch.
"""

import random

import numpy as np
import torch

ORDER, SAMPLE, STEP = range(3)


def seed_at(*place: int) -> None:
    """Seeds Python, NumPy and torch. `place` is the run's seed, a kind above, and counters."""
    seed = int(np.random.SeedSequence(place).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)

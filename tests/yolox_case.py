"""Weights, images and boxes made from a seed, which the `yolox` package was run on too."""

import numpy as np
import torch

SIZE = (128, 160)
BOXES = [
    [(10, 12, 70, 64), (40, 30, 150, 120), (90, 8, 101, 21), (44, 33, 147, 118)],
    [],
    [(0, 0, 160, 128)],
]
CLASSES = [[0, 5, 79, 17], [], [3]]


def images():
    return torch.from_numpy(np.random.RandomState(0).randint(256, size=(len(BOXES), 3, *SIZE)))


def weights(kernels):
    """An official checkpoint's weights, given the shape of each layer's kernel."""
    random, state = np.random.RandomState(1), {}
    for layer, shape in kernels.items():
        kernel = random.randn(*shape) * (1.5 / np.prod(shape[1:])) ** 0.5
        if "_preds" in layer:
            bias = random.uniform(*((0, 1.5) if "reg" in layer else (-3, -1)), shape[0])
            state |= {f"{layer}.weight": kernel / 2, f"{layer}.bias": bias}
            continue
        state[f"{layer}.conv.weight"] = kernel / (128 if shape[1] == 12 else 1)
        centers = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
        for name, center in centers.items():
            state[f"{layer}.bn.{name}"] = center + random.uniform(-0.2, 0.2, shape[0])
    return {name: torch.from_numpy(x).float() for name, x in state.items()}

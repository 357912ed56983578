"""torch.compile, which is never the default: a short job would wait longer than it saves."""

import torch
from detectron2.modeling import GeneralizedRCNN
from torch import nn

from priorseg.modeling.meta_arch.dense import Compiled, DenseDetector

_BUCKETS_A_SHORT_SIDE = 5
_MOST_GRAPHS = 64


def compile_for_training(model: nn.Module, short_side: int, backend: str = "inductor") -> None:
    """A dense model's network and losses become one graph for each of a few padded sizes.

    Of an R-CNN, whose heads' shapes depend on the data, only the backbone is compiled.
    """
    torch._dynamo.config.cache_size_limit = _MOST_GRAPHS
    network = getattr(model, "second", model)
    if isinstance(network, DenseDetector):
        kind, bucket = type(network), 32 * max(round(short_side / _BUCKETS_A_SHORT_SIDE / 32), 1)
        losses = torch.compile(kind.training_losses, fullgraph=True, dynamic=False, backend=backend)
        network.compiled = Compiled(kind.dense, losses, bucket)
    elif isinstance(network, GeneralizedRCNN):
        network.backbone.compile(backend=backend)


def compile_for_inference(model: nn.Module, backend: str = "inductor") -> None:
    """The network, or an R-CNN's backbone. On a GPU each input size is replayed as a CUDA graph."""
    options = {"backend": backend} | ({"mode": "reduce-overhead"} if backend == "inductor" else {})
    for network in model.modules():
        if isinstance(network, DenseDetector):
            kind = type(network)
            dense = torch.compile(kind.dense, fullgraph=True, **options)  # type: ignore[call-overload]
            network.compiled = Compiled(dense, kind.training_losses, 1)
        elif isinstance(network, GeneralizedRCNN):
            network.backbone.compile(**options)

"""Optimisers and schedules: AdamW with a cosine for users' data, SGD with steps for the papers'."""

import torch
from detectron2.config import LazyCall as L
from fvcore.common.param_scheduler import CosineParamScheduler, MultiStepParamScheduler

from priorseg.engine import WarmUp, parameter_groups

AdamW = L(torch.optim.AdamW)(
    params=L(parameter_groups)(lr="${..lr}", backbone_factor=0.2),
    lr=5e-4,
    weight_decay=0.05,
    fused=True,
)

SGD = L(torch.optim.SGD)(
    params=L(parameter_groups)(lr="${..lr}"),
    lr=0.01,
    momentum=0.9,
    weight_decay=1e-4,
)

cosine = L(WarmUp)(
    scheduler=L(CosineParamScheduler)(start_value=1.0, end_value=0.01),
    iters=500,
    max_iter="${train.max_iter}",
)

# The milestones are epochs of `num_updates`; they keep their proportions in a run of any length.
steps = L(WarmUp)(
    scheduler=L(MultiStepParamScheduler)(
        values=[1.0, 0.1, 0.01], milestones=[16, 22], num_updates=24
    ),
    iters=500,
    max_iter="${train.max_iter}",
)

"""The one trainer, behind `priorseg train` and tools/lazyconfig_train_net.py."""

from priorseg.engine.muon import Muon
from priorseg.engine.parameters import parameter_groups
from priorseg.engine.run import evaluate, train
from priorseg.engine.schedule import WarmUp

__all__ = ["Muon", "WarmUp", "evaluate", "parameter_groups", "train"]

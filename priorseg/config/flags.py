"""`priorseg train`'s flags, as changes to a config."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from priorseg.config import editing
from priorseg.config.overrides import apply_overrides
from priorseg.errors import UserError
from priorseg.plain import literal


@dataclass(kw_only=True)
class Flags:
    out: Path
    data: str | None = None
    val: str | None = None
    images: str | None = None
    priors: Sequence[str] = ()
    backbone: str | None = None
    size: int | None = None
    epochs: float | None = None
    batch: int | None = None
    init: str | None = None
    seed: int | None = None
    device: str | None = None
    precision: str | None = None
    overrides: Sequence[str] = ()

    def apply(self, cfg: DictConfig) -> None:
        editing.add_priors(cfg, self.priors)
        if self.backbone is not None:
            editing.set_backbone(cfg, self.backbone)
        if self.data is not None:
            editing.set_data(cfg, self.data, self.val, self.images)
        elif self.val or self.images:
            raise UserError("--val and --images go with --data.")
        if self.size is not None:
            editing.set_size(cfg, self.size)
        if self.epochs is not None:
            editing.set_epochs(cfg, self.epochs)
        init = self.init
        if init and Path(init).exists():
            init = str(Path(init).absolute())
        values = {
            "train.output_dir": literal(self.out),
            "train.init_checkpoint": init and literal(init),
            "train.seed": self.seed,
            "train.device": self.device,
            "train.precision": self.precision,
            "dataloader.train.total_batch_size": self.batch,
        }
        for key, value in values.items():
            if value is not None:
                OmegaConf.update(cfg, key, value)
        apply_overrides(cfg, self.overrides)

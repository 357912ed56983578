"""Finding a config by its shipped name or its path."""

from importlib.resources import files
from pathlib import Path

from detectron2.config import LazyConfig
from omegaconf import DictConfig, OmegaConf
from yaml import YAMLError

from priorseg.errors import UserError, suggestion
from priorseg.files import StrPath


def shipped_folder() -> Path:
    """configs/ is beside the package in a checkout, and inside it once installed."""
    checkout = Path(__file__).parents[2] / "configs"
    return (
        checkout
        if (checkout / "common" / "priors.py").is_file()
        else Path(str(files("priorseg.configs")))
    )


def shipped_configs() -> dict[str, Path]:
    return {x.stem: x for x in sorted(shipped_folder().glob("*.py")) if x.stem != "__init__"}


def get_config(config: StrPath) -> DictConfig:
    """A shipped config by its name, or a LazyConfig file (.py or .yaml) by its path."""
    shipped = shipped_configs()
    file = shipped.get(str(config), Path(config))
    if not file.is_file() or file.suffix not in (".py", ".yaml", ".yml"):
        raise UserError(
            f"{config} is neither a config file nor a shipped config."
            f"{suggestion(str(config), shipped)} `priorseg info` lists them."
        )
    try:
        cfg = LazyConfig.load(str(file.absolute()))
    except YAMLError as error:
        raise UserError(f"{file} is not valid YAML: {error}") from error
    for key in ("model", "optimizer", "lr_multiplier", "dataloader.classes", "train.unfitted"):
        if OmegaConf.select(cfg, key) is None:
            raise UserError(
                f"{file} defines no `{key}`. Start from a shipped config, with "
                "priorseg.model_zoo.get_config."
            )
    return cfg

"""The file that describes a study, and the config of each of its runs."""

import math
import re
import zlib
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml
from msgspec import Meta, Struct, field
from omegaconf import DictConfig

from priorseg.analysis.shift import SWEEPS
from priorseg.config import get_config, shipped_configs
from priorseg.config.flags import Flags
from priorseg.errors import UserError
from priorseg.files import read_text

BASELINE = "baseline"
_MOST_RUNS = 1000
_SET_BY = {
    "epochs": ["train.epochs", "train.max_iter"],
    "batch": ["dataloader.train.total_batch_size"],
    "init": ["train.init_checkpoint"],
}


class Variant(Struct, forbid_unknown_fields=True, kw_only=True):
    """`priorseg train`'s flags."""

    config: str | None = None
    priors: list[str] | str = field(default_factory=list, name="with")
    backbone: str | None = None
    size: Annotated[int, Meta(ge=32)] | None = None
    epochs: Annotated[float, Meta(gt=0)] | None = None
    batch: Annotated[int, Meta(ge=1)] | None = None
    init: str | None = None
    overrides: dict[str, Any] = field(default_factory=dict, name="set")


class Study(Variant, kw_only=True):
    """Its own flags are the baseline's, and every variant starts from them."""

    data: str | None = None
    val: str | None = None
    images: str | None = None
    seeds: Annotated[list[Annotated[int, Meta(ge=0, le=2**31)]], Meta(min_length=1)] = field(
        default_factory=lambda: [0, 1, 2]
    )
    variants: dict[str, Variant | None] = field(default_factory=dict)
    sweep: dict[str, Annotated[list[Any], Meta(min_length=1)]] = field(default_factory=dict)
    sweep_with: list[str] | str = field(default_factory=list)
    audit: bool = True
    audit_sweeps: Annotated[int, Meta(ge=1)] = SWEEPS

    def all_variants(self) -> dict[str, Variant]:
        """The baseline first, and each with the study's own flags filled in."""
        own = {BASELINE: Variant()} | {name: x or Variant() for name, x in self.variants.items()}
        for values in product(*self.sweep.values()) if self.sweep else ():
            changes = dict(zip(self.sweep, values, strict=True))
            name = ", ".join(f"{key}={value}" for key, value in changes.items())
            own[name] = Variant(priors=self.sweep_with, overrides=changes)
        return {name: self._filled(x) for name, x in own.items()}

    def config_of(self, variant: Variant, seed: int, out: Path) -> DictConfig:
        cfg, given = get_config(str(variant.config)), msgspec.structs.asdict(variant)
        del given["config"]
        # As on the command line, where 1e-3 is a number. In YAML it is text.
        given["overrides"] = [f"{key}={_text(x)}" for key, x in variant.overrides.items()]
        Flags(out=out, data=self.data, val=self.val, images=self.images, seed=seed, **given).apply(
            cfg
        )
        return cfg

    def _filled(self, variant: Variant) -> Variant:
        flags = {
            name: getattr(self, name) if value is None else value
            for name, value in msgspec.structs.asdict(variant).items()
        }
        flags["priors"] = sorted({*_names(self.priors), *_names(variant.priors)})
        # A variant's flag outranks the study's override of the same thing.
        outranked = [
            key for flag, keys in _SET_BY.items() if getattr(variant, flag) for key in keys
        ]
        shared = {key: x for key, x in self.overrides.items() if key not in outranked}
        flags["overrides"] = shared | variant.overrides
        return Variant(**flags)


class _NoRepeats(yaml.SafeLoader):
    """A second variant of one name would silently replace the first. Keys are all text."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        names = [key.value for key, _ in node.value]
        if repeated := [x for x in names if names.count(x) > 1]:
            raise yaml.YAMLError(f"{repeated[0]} is given twice")
        for key, _ in node.value:
            key.tag = key.tag if key.value == "<<" else "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def read_study(file: Path, data: str | None = None) -> Study:
    """Its paths are taken from its own folder. `data` replaces the file's."""
    try:
        study = msgspec.convert(yaml.load(read_text(file), _NoRepeats), Study)
    except (yaml.YAMLError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UserError(f"{file} is not a study: {error}") from error
    for part in (study, *filter(None, study.variants.values())):
        for key in ("config", "init", "data", "val", "images"):
            path = getattr(part, key, None)
            is_shipped = key == "config" and path in shipped_configs()
            if path and not is_shipped and (file.parent / path).exists():
                setattr(part, key, str((file.parent / path).resolve()))
    study.data = data or study.data
    swept = math.prod(map(len, study.sweep.values())) if study.sweep else 0
    runs = len(study.seeds) * (1 + len(study.variants) + swept)
    problems = {
        "names no `config`": study.config is None,
        "names no `data`. Add it, or give --data": study.data is None,
        "has no `variants` and no `sweep`": not (study.variants or study.sweep),
        "repeats a seed": len(set(study.seeds)) < len(study.seeds),
        f"has a variant named {BASELINE}, which is what its own flags are": BASELINE
        in study.variants,
        f"has over {_MOST_RUNS} runs": runs > _MOST_RUNS,
    }
    for problem in (text for text, is_so in problems.items() if is_so):
        raise UserError(f"{file} {problem}.")
    return study


def folder_name(variant: str) -> str:
    """Safe on any file system, and different for any two names."""
    safe = re.sub(r"[^a-z0-9_-]+", "_", variant.lower())[:40]
    return safe if safe == variant and safe else f"{safe}-{zlib.crc32(ascii(variant).encode()):08x}"


def _names(priors: Iterable[str] | str) -> Iterable[str]:
    return priors.replace(",", " ").split() if isinstance(priors, str) else priors


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_text(x)}" for key, x in value.items()) + "}"
    return "null" if value is None else str(value)

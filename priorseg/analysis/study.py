"""`priorseg study`: variants of one config over several seeds, each beside the baseline."""

import json
import logging
import math
import time
from copy import deepcopy
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from omegaconf import DictConfig
from tabulate import tabulate

from priorseg import engine
from priorseg.analysis import pages
from priorseg.analysis.differences import paired
from priorseg.analysis.evaluation import analyze
from priorseg.analysis.shift import audit_shifts
from priorseg.analysis.study_file import BASELINE, Study, folder_name
from priorseg.config import host
from priorseg.config.fitting import fit_to_data
from priorseg.data import read_rgb
from priorseg.data.sources import reading_once
from priorseg.engine.folder import FINAL, claimed
from priorseg.engine.validation import validation_data
from priorseg.errors import UserError
from priorseg.files import read_text, write_json
from priorseg.inference import load
from priorseg.plain import literal, to_plain

logger = logging.getLogger(__name__)
Result = dict[str, Any]
_SETTINGS, _RESULT = "study_settings.json", "study_result.json"
_TIMED_IMAGES = 10


class Measure(NamedTuple):
    title: str
    higher_is_better: bool = True
    digits: int = 1


# The first that every run has is the one that the verdict is on.
MEASURES = {
    "mask_AP": Measure("Mask AP"),
    "box_AP": Measure("Box AP"),
    "boundary_AP": Measure("Boundary AP"),
    "background_error": Measure("AP50 lost to background errors", False, 2),
    "unshifted_AP": Measure("Box AP on the audit's canvas, before any shift"),
    "shifted_AP": Measure("Box AP on the shifted set"),
    "delta_AP": Measure("Delta-AP", False),
    "dip": Measure("Score dip on cell boundaries", False, 3),
}


def run_study(study: Study, out: Path, device: str | None = None) -> dict[str, Any]:
    """Does what `out` lacks, and writes study.html and study.json there."""
    out, variants = out.absolute(), study.all_variants()
    # Seed by seed, so that a study that is cut short has whole pairs.
    runs = {
        (name, seed): study.config_of(variant, seed, _folder(out, name, seed))
        for seed in study.seeds
        for name, variant in variants.items()
    }
    pages.require_room(out, "study")
    with claimed(out / "runs" / BASELINE):
        reusing = {x for x, cfg in runs.items() if _reuse(cfg, runs[BASELINE, x[1]])}
        for cfg in runs.values():
            _require_unchanged(cfg)
        results: dict[str, list[Result]] = {name: [] for name in variants}
        for number, ((name, seed), cfg) in enumerate(runs.items(), start=1):
            logger.info("Run %d of %d: %s, seed %d.", number, len(runs), name, seed)
            results[name].append(result := _result(cfg, study, device))
            if (name, seed) in reusing:
                parts = [x["training_seconds"] for x in (result, results[BASELINE][-1])]
                result["training_seconds"] = None if None in parts else sum(parts)
        facts = _compared(results) | {
            "config": study.config,
            "data": study.data,
            "seeds": study.seeds,
        }
        pages.write_report(out, "study", facts, measures=MEASURES)
    return pages.without_nan(facts)


def summary(facts: dict[str, Any]) -> str:
    """For the terminal."""
    rows = []
    for name, variant in facts["variants"].items():
        own = variant["measures"][facts["headline"]]
        low, high = (pages.number(x, sign="+") for x in own["interval"])
        compared = [
            f"{pages.number(own['difference'], sign='+')} ({low} to {high})",
            own["verdict"],
        ]
        row = [name, pages.number(own["mean"]), pages.number(variant["training_cost"], 2)]
        rows.append(row + (["", ""] if name == BASELINE else compared))
    titles = ["", MEASURES[facts["headline"]].title, "Times as long", "Difference (95%)", "Verdict"]
    return tabulate(rows, titles, disable_numparse=True)


def _folder(out: Path, variant: str, seed: int) -> Path:
    return out / "runs" / folder_name(variant) / f"seed{seed}"


def _reuse(cfg: DictConfig, baseline: DictConfig) -> bool:
    """Makes the baseline a SODet's step 1, if it is the same network, priors aside, and size."""
    suits = "second" not in baseline.model and baseline.dataloader.train.mapper.masks is not None
    if "second" not in cfg.model or cfg.model.first.path is not None or not suits:
        return False
    own, base = (
        (to_plain(host(x)) | {"sgfem": None, "glrdn": None}, to_plain(x.dataloader.test.mapper))
        for x in (cfg, baseline)
    )
    if own != base:
        return False
    cfg.model.first.path = literal(Path(baseline.train.output_dir, FINAL))
    return True


def _require_unchanged(cfg: DictConfig) -> None:
    """The folder may move, and the device change."""
    folder, settings = Path(cfg.train.output_dir), to_plain(cfg)
    for key in ("output_dir", "device"):
        del settings["train"][key]
    for loader in ("train", "test"):
        settings["dataloader"][loader].pop("num_workers", None)
    first = settings["model"].get("first", {})
    if first.get("path") and Path(first["path"]).is_relative_to(folder.parents[1]):
        first["path"] = BASELINE
    settings = json.loads(json.dumps(settings, default=lambda x: type(x).__name__))
    file, has_begun = folder / _SETTINGS, any(folder.rglob("model_*.pth"))
    if has_begun and (not file.exists() or json.loads(read_text(file)) != settings):
        raise UserError(
            f"{folder} was trained with other settings. Delete it, or choose another --out."
        )
    write_json(file, settings)


def _result(cfg: DictConfig, study: Study, device: str | None) -> Result:
    """Of the final model, since the best one is chosen on the very images that score it."""
    folder = Path(cfg.train.output_dir)
    if (folder / _RESULT).exists():
        result = json.loads(read_text(folder / _RESULT))
        if not study.audit or result.get("audit_sweeps") == study.audit_sweeps:
            return result
    cfg.train.device = device or cfg.train.device
    with reading_once():
        fit_to_data(fitted := deepcopy(cfg))
    if fitted.dataloader.test.dataset.names is None:
        raise UserError("A study needs validation data. Name it with `val`, or hold some out.")
    engine.train(cfg, resume=True)
    dataset = validation_data(fitted)
    model = load(folder / FINAL, cfg.train.device, "float32")
    facts = analyze(model.measure(dataset))[0]
    kinds = {"mask_AP": "segm", "box_AP": "bbox", "boundary_AP": "boundary"}
    result = {key: facts["scores"][x]["AP"] for key, x in kinds.items() if x in facts["scores"]}
    result["background_error"] = facts["errors"]["background"]["AP50_lost"]
    if study.audit:
        audit = audit_shifts(model, dataset, folder, sweeps=study.audit_sweeps, name=str(folder))
        result |= {"audit_sweeps": study.audit_sweeps, "unshifted_AP": audit["AP"]}
        result |= {key: audit[key] for key in ("shifted_AP", "delta_AP", "dip")}
    seconds = []
    for rgb in (read_rgb(x["file_name"]) for x in dataset.records[:_TIMED_IMAGES]):
        start = time.perf_counter()
        model(rgb)
        seconds.append(time.perf_counter() - start)
    result |= {"training_seconds": _training_seconds(folder), "prediction_seconds": median(seconds)}
    write_json(folder / _RESULT, result := pages.without_nan(result))
    return result


def _training_seconds(folder: Path) -> float:
    """The steps' count times their usual length, which a pause or a resume does not change."""
    total = 0.0
    for file in (x for x in (folder / "metrics.json", folder / "step1/metrics.json") if x.exists()):
        lines = [json.loads(x) for x in read_text(file).splitlines()]
        steps = max(x["iteration"] for x in lines if "total_loss" in x) + 1
        total += steps * median([x["time"] for x in lines if "time" in x] or [math.nan])
    return total


def _compared(results: dict[str, list[Result]]) -> dict[str, Any]:
    def column(variant: str, key: str) -> list[Any]:
        return [x.get(key) for x in results[variant]]

    keys = [x for x in MEASURES if any(x in run for runs in results.values() for run in runs)]
    variants: dict[str, dict[str, Any]] = {}
    for name in results:
        measures = {
            x: paired(column(name, x), column(BASELINE, x), MEASURES[x].higher_is_better)
            for x in keys
        }
        variants[name] = {"folder": f"runs/{folder_name(name)}", "measures": measures}
        for work in ("training", "prediction"):
            own, base = (
                fmean(x or math.nan for x in column(y, f"{work}_seconds")) for y in (name, BASELINE)
            )
            variants[name] |= {f"{work}_seconds": own, f"{work}_cost": own / base}
    headline = next(x for x in keys if all(x in run for runs in results.values() for run in runs))
    for name, variant in variants.items():
        variant["verdict"] = None if name == BASELINE else variant["measures"][headline]["verdict"]
    return {"headline": headline, "variants": variants}

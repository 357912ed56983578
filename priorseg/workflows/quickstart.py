"""The whole product on generated scenes: train with all four priors, score, draw, export."""

import logging
from importlib.util import find_spec
from itertools import count
from pathlib import Path

from priorseg.config import add_priors, get_config, host, set_data
from priorseg.data.scenes import write_scenes
from priorseg.engine import train
from priorseg.evaluation import Scores, scores_for_json
from priorseg.files import write_json
from priorseg.inference import load
from priorseg.inference.folders import predict_files
from priorseg.inference.showing import Shower
from priorseg.plain import literal
from priorseg.workflows.export import export

logger = logging.getLogger(__name__)


def quickstart(out: Path, device: str | None = None, precision: str = "auto") -> Scores:
    """An `out` that is in use is left alone, and a numbered folder is made inside it."""
    if out.exists() and any(out.iterdir()):
        out = next(x for x in (out / str(number) for number in count(2)) if not x.exists())
    data, run = out / "data", out / "run"
    write_scenes(data, train=240, val=40)

    cfg = get_config("condinst_tiny")
    add_priors(cfg, ["gada", "sgfem", "glrdn", "sodet"])
    # The term is a length over an area, so pictures a quarter of the usual size get a quarter.
    host(cfg).glrdn.weight /= 4
    set_data(cfg, str(data))
    cfg.train.output_dir, cfg.train.precision = literal(run), precision
    cfg.train.device = device or cfg.train.device
    train(cfg)

    model = load(run, device, "float32")
    scores = model.evaluate(data)
    write_json(out / "scores.json", scores_for_json(scores))
    pictures = sorted((data / "val").iterdir())[:8]
    predict_files(Shower(model), pictures, out / "pictures")
    # TorchScript needs nothing beyond torch.
    has_onnx = find_spec("onnx") and find_spec("onnxruntime")
    export(load(run, "cpu", "float32"), "onnx" if has_onnx else "torchscript", out, images=pictures)
    logger.info("Next: priorseg train condinst_fast --data YOUR_DATA --out runs/mine")
    return scores

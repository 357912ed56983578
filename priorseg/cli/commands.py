"""Each command imports what it needs when it runs, so that --help is instant."""

import atexit
import gc
import json
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from priorseg import MISSING_DETECTRON2
from priorseg.console import reporting_mistakes
from priorseg.errors import UserError
from priorseg.files import write_json

app = typer.Typer(
    help="Detection and instance segmentation with priors, on Detectron2.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Model = Annotated[str, Argument(help="A run folder, a model file or an exported file.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Changes to the config.")
]
_DATA = "A data set's folder, a COCO json, or a YOLO data.yaml."
Data = Annotated[str, Option(help=_DATA)]
Val = Annotated[str | None, Option(help="Validation data, if DATA has none.")]
Images = Annotated[str | None, Option(help="The images' folder, if it is not below the json's.")]
Priors = Annotated[
    str, Option("--with", help="Any of gada,sgfem,glrdn,sodet; or random_shift, random_crop.")
]
Backbone = Annotated[str | None, Option(help="One of timm's networks, for an FCOS or a CondInst.")]
Size = Annotated[
    int | None,
    Option(
        min=32, help="The short side; the long side is at most 5/3 of it. For YOLOX, the long side."
    ),
]
Device = Annotated[
    str | None, Option(help="cpu, cuda, cuda:1, ...  [default: a GPU if there is one]")
]
Precision = Annotated[str, Option(help="auto, float32, bfloat16 or float16.")]
JsonFile = Annotated[Path | None, Option("--json", help="Also write the result to this file.")]


def main(args: Sequence[str] | None = None) -> None:
    if args is None:  # The process is ours.
        # Importing torch makes a million objects, which the collector would walk again and again.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    with reporting_mistakes():
        app(args, prog_name="priorseg")


@app.callback()
def _require_detectron2() -> None:
    if find_spec("detectron2") is None:
        raise UserError(MISSING_DETECTRON2)


@app.command()
def quickstart(
    out: Annotated[Path, Option(help="Where everything goes.")] = Path("runs/quickstart"),
    device: Device = None,
    precision: Precision = "auto",
) -> None:
    """Train, score, draw and export on generated scenes."""
    from priorseg.evaluation import format_scores
    from priorseg.workflows.quickstart import quickstart

    print(format_scores(quickstart(out, device, precision)))


@app.command()
def train(
    config: Annotated[str, Argument(help="A shipped config's name, or a LazyConfig file.")],
    out: Annotated[Path, Option(help="The run folder.")],
    overrides: Overrides = None,
    data: Annotated[str | None, Option(help=_DATA)] = None,
    val: Val = None,
    images: Images = None,
    priors: Priors = "",
    backbone: Backbone = None,
    epochs: Annotated[float | None, Option(help="Passes over the training data.")] = None,
    batch: Annotated[int | None, Option(min=1, help="Images a step.")] = None,
    size: Size = None,
    init: Annotated[str | None, Option(help="A model, or ImageNet weights, to start from.")] = None,
    seed: Annotated[int | None, Option(min=0, max=2**31)] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")] = False,
    device: Device = None,
    precision: Annotated[str | None, Option(help="auto, float32, bfloat16 or float16.")] = None,
) -> None:
    """Train a model on your data."""
    from priorseg import engine
    from priorseg.config import get_config
    from priorseg.config.flags import Flags
    from priorseg.evaluation import format_scores

    cfg = get_config(config)
    Flags(
        out=out,
        data=data,
        val=val,
        images=images,
        priors=_split(priors),
        backbone=backbone,
        size=size,
        epochs=epochs,
        batch=batch,
        init=init,
        seed=seed,
        device=device,
        precision=precision,
        overrides=overrides or [],
    ).apply(cfg)
    if scores := engine.train(cfg, resume):
        print(f"The final model:\n{format_scores(scores)}")


@app.command()
def check(
    data: Annotated[str, Argument(help=_DATA)],
    val: Val = None,
    images: Images = None,
    json_file: JsonFile = None,
    sheet: Annotated[
        Path | None, Option(help="Where the contact sheet goes.  [default: a temporary folder]")
    ] = None,
    config: Annotated[str, Option(help="Whose levels and augmentations to show.")] = "condinst_r50",
    priors: Priors = "",
    size: Size = None,
) -> None:
    """Count a data set's objects, list its problems, and draw its labels."""
    from priorseg.config import add_priors, get_config, set_size
    from priorseg.workflows.check import check, format_report

    cfg = get_config(config)
    add_priors(cfg, _split(priors))
    if size is not None:
        set_size(cfg, size)
    sheet = sheet or Path(tempfile.mkdtemp(prefix="priorseg-"), "labels.jpg")
    facts, findings = check(data, val, images, cfg, sheet)
    print(format_report(facts, findings), flush=True)
    if json_file:
        write_json(json_file, facts)
    findings.refuse_problems(most=None)


@app.command("eval")
def evaluate(
    model: Annotated[str, Argument(help="A model; or a .json of COCO results.")],
    data: Data,
    images: Images = None,
    protocol: Annotated[str, Option(help="coco; or cityscapes, to add its own mask AP.")] = "coco",
    json_file: JsonFile = None,
    out: Annotated[
        Path | None,
        Option(help="A folder for eval.html and eval.json, which take the score apart."),
    ] = None,
    device: Device = None,
    precision: Precision = "float32",
) -> None:
    """Measure a model's box and mask AP."""
    from priorseg.analysis.evaluation import evaluate
    from priorseg.evaluation import format_scores, scores_for_json
    from priorseg.inference import load

    if out and json_file and json_file.resolve() == (out / "eval.json").resolve():
        raise UserError(f"--out writes {json_file} itself. Leave --json out, or name another file.")
    is_results = Path(model).suffix == ".json"
    subject = Path(model) if is_results else load(model, device, precision)
    scores = evaluate(subject, model, data, images, protocol, out)
    print(format_scores(scores))
    if json_file:
        write_json(json_file, scores_for_json(scores))


@app.command()
def shift(
    model: Model,
    data: Data,
    out: Annotated[Path, Option(help="A folder for shift.html and shift.json.")],
    images: Images = None,
    sweeps: Annotated[int, Option(min=1, help="Images that are moved pixel by pixel.")] = 8,
    sample: Annotated[int, Option(min=1, help="Images that AP is measured on.")] = 100,
    seed: Annotated[int, Option(min=0, help="Chooses the images and the objects.")] = 0,
    device: Device = None,
    precision: Precision = "float32",
) -> None:
    """Find out whether a model's scores dip on the boundaries of its grid's cells."""
    from priorseg.analysis.shift import audit_shifts, summary
    from priorseg.inference import load

    detector = load(model, device, precision)
    facts = audit_shifts(
        detector, data, out, images=images, sweeps=sweeps, sample=sample, seed=seed, name=model
    )
    print(summary(facts))


@app.command()
def study(
    file: Annotated[Path, Argument(metavar="STUDY", help="A YAML file of variants and seeds.")],
    out: Annotated[Path, Option(help="A folder for the runs, study.html and study.json.")],
    data: Annotated[str | None, Option(help="In place of the file's.")] = None,
    device: Device = None,
) -> None:
    """Train variants over several seeds, and say which differ from the baseline."""
    from priorseg.analysis.study import run_study, summary
    from priorseg.analysis.study_file import read_study

    print(summary(run_study(read_study(file, data), out, device)))


@app.command()
def predict(
    model: Model,
    inputs: Annotated[list[Path], Argument(help="Images, videos, and folders of them.")],
    out: Annotated[Path, Option(help="Where the pictures and predictions.json go.")],
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="The lowest score drawn.  [default: the model's]")
    ] = None,
    show_map: Annotated[bool, Option("--show-map", help="Add SODet's map.")] = False,
    by_object: Annotated[bool, Option("--by-object", help="Colour a video by object.")] = False,
    device: Device = None,
    precision: Precision = "auto",
) -> None:
    """Draw a model's detections, and write them as COCO results."""
    from priorseg.inference import load
    from priorseg.inference.folders import predict_files
    from priorseg.inference.showing import Shower

    shower = Shower(load(model, device, precision), threshold, show_map, by_object)
    predict_files(shower, inputs, out)


@app.command()
def export(
    model: Model,
    kind: Annotated[str, Option("--format", help="onnx, torchscript or openvino.")],
    out: Annotated[Path, Option(help="The file to write, or its folder.")],
    precision: Annotated[str, Option(help="float32; for OpenVINO also bfloat16.")] = "float32",
    int8: Annotated[bool, Option("--int8", help="For OpenVINO, calibrated on --data.")] = False,
    data: Annotated[
        str | None, Option(help="Your data, or images, to check the export on.")
    ] = None,
    images: Images = None,
    threshold: Annotated[float, Option(min=0, max=1, help="Leave out lower scores.")] = 0.0,
    device: Annotated[str, Option(help="Where it is traced, and TorchScript will run.")] = "cpu",
) -> None:
    """Write a model as one graph for another runtime, and check it there."""
    from priorseg.inference import load
    from priorseg.workflows.export import export, images_of

    precision = "int8" if int8 else precision.replace("auto", "float32")
    files = images_of(data, images) if data else []
    export(load(model, device, "float32"), kind, out, precision, files, threshold)


@app.command()
def convert(
    checkpoint: Annotated[str, Argument(help="From Detectron2, AdelaiDet or YOLOX.")],
    config: Annotated[str, Option(help="The config of the same architecture.")],
    out: Annotated[Path, Option(help="The model file to write.")],
    overrides: Overrides = None,
    classes: Annotated[str, Option(help="The class names, in order: a,b,c.")] = "",
    size: Size = None,
) -> None:
    """Make a model file of a checkpoint from elsewhere."""
    from priorseg.config import get_config, set_size
    from priorseg.workflows.convert import convert

    cfg = get_config(config)
    if size is not None:
        set_size(cfg, size)
    convert(checkpoint, cfg, out, _split(classes), overrides or [])


@app.command()
def info(
    name: Annotated[str | None, Argument(metavar="[CONFIG|MODEL]")] = None,
    overrides: Overrides = None,
    priors: Priors = "",
    backbone: Backbone = None,
    json_file: JsonFile = None,
) -> None:
    """Describe a config or a model, or list the shipped configs."""
    from priorseg.config import (
        add_priors,
        apply_overrides,
        get_config,
        set_backbone,
        shipped_configs,
    )
    from priorseg.workflows.info import describe_config, describe_model

    if name is None:
        facts = {key: x.read_text().split('"""')[1] for key, x in shipped_configs().items()}
    elif (
        name in shipped_configs()
        or Path(name).suffix in (".py", ".yaml", ".yml")
        or not Path(name).exists()
    ):
        cfg = get_config(name)
        add_priors(cfg, _split(priors))
        if backbone is not None:
            set_backbone(cfg, backbone)
        apply_overrides(cfg, overrides or [])
        facts = describe_config(cfg)
    elif priors or backbone or overrides:
        raise UserError(
            f"--with, --backbone and KEY=VALUE change a config, and {name} is a trained model."
        )
    else:
        facts = describe_model(name)
    for key, value in facts.items():
        print(
            f"{key:<22}{value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        )
    if json_file:
        write_json(json_file, facts)


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]

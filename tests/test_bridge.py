"""Code that knows only yacs configs, and the priors in a model that is not ours."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultPredictor
from helpers import FAMILIES, examples_in, python
from torch.testing import assert_close

import priorseg
from priorseg.data import read_rgb
from priorseg.extras import optional

# A checkout of Detectron2, for its demo/ and tools/deploy/, which no package has.
CHECKOUT = Path(os.environ.get("DETECTRON2_SOURCE", "nowhere"))
needs_checkout = pytest.mark.skipif(not CHECKOUT.is_dir(), reason="DETECTRON2_SOURCE is not set")


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("threshold", [0.0, 0.15])
def test_the_default_predictor(trained, scenes, name, threshold):
    cfg, rgb = get_cfg(), read_rgb(scenes / "val/0001.png").repeat(2, axis=1)
    cfg.merge_from_file(str(trained(name) / "detectron2.yaml"))
    cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = threshold
    theirs = DefaultPredictor(cfg)(rgb[..., ::-1])["instances"]
    ours = priorseg.load(trained(name), "cpu", "float32")(rgb)
    assert len(ours)
    assert_close(theirs.scores, ours.scores[ours.scores >= threshold], rtol=0, atol=1e-4)
    assert MetadataCatalog.get(cfg.DATASETS.TEST[0]).thing_classes == ["disc", "triangle", "star"]


@pytest.mark.parametrize("first", ["priorseg", "detectron2.modeling"])
def test_the_manuals_example_in_either_order_of_imports(run, scenes, tmp_path, first):
    [example] = [x for x in examples_in("detectron2.md") if "DefaultPredictor(" in x]
    example = example.replace("runs/mine", str(run)).replace(
        "photo.jpg", str(scenes / "val/0001.png")
    )
    (tmp_path / "example.py").write_text(
        f"import sys\nsys.stderr = sys.stdout\nimport {first}\n{example}\n"
        "print(float(instances.scores[0]))"
    )
    best = priorseg.load(run, "cpu", "float32")(scenes / "val/0001.png").scores[0].item()
    *said, score = python("example.py", cwd=tmp_path).split()
    assert float(score) == pytest.approx(best, abs=1e-4)
    assert "Traceback" not in said


@needs_checkout
@pytest.mark.parametrize("name", ["condinst", "gcnet_r50"])
@pytest.mark.parametrize("kind", ["torchscript", "onnx"])
def test_upstreams_exporter(trained, scenes, tmp_path, name, kind):
    python(
        "-m priorseg.bridge",
        CHECKOUT / "tools/deploy/export_model.py",
        "--config-file",
        trained(name) / "detectron2.yaml",
        "--sample-image",
        scenes / "val/0001.png",
        f"--export-method tracing --format {kind} --output .",
        cwd=tmp_path,
    )
    rgb = read_rgb(scenes / "val/0002.png")
    image, ours = (
        rgb.transpose(2, 0, 1).astype(np.float32),
        priorseg.load(trained(name), "cpu", "float32")(rgb),
    )
    if kind == "onnx":
        session = optional("onnxruntime", "onnx").InferenceSession(tmp_path / "model.onnx")
        outputs = session.run(None, {session.get_inputs()[0].name: image})
    else:
        outputs = torch.jit.load(tmp_path / "model.ts")(torch.from_numpy(image))
    boxes, _, _, scores, _ = map(torch.as_tensor, outputs)
    assert_close(scores, ours.scores, rtol=0, atol=1e-3)
    assert_close(boxes, ours.pred_boxes.tensor, rtol=0, atol=0.05)


@needs_checkout
def test_upstreams_demo(run, scenes, tmp_path):
    script, picture = CHECKOUT / "demo/demo.py", scenes / "val/0001.png"
    if "vision.fair" in script.read_text():
        pytest.skip("main's demo imports a path that exists only at Meta")
    flags = "--confidence-threshold 0.3 --output out.png --config-file", run / "detectron2.yaml"
    output = python("-m priorseg.bridge", script, *flags, "--input", picture, cwd=tmp_path)
    count = (priorseg.load(run, "cpu", "float32")(picture).scores >= 0.3).sum()
    assert count > 0
    assert f"detected {count} instances" in output


def test_each_prior_in_a_model_that_is_not_ours(scenes, run):
    """The page's blocks are one program."""
    [_, *blocks] = examples_in("detectron2.md")
    names = {}
    exec("\n".join(blocks).replace("my_data", str(scenes)).replace("runs/mine", str(run)), names)
    assert names["batch"][0]["image"].shape[1:] != (96, 96)  # GADA has moved it.
    for losses, term in (("glrdn_losses", "loss_glrdn"), ("sgfem_losses", "loss_sgfem_aux")):
        assert 0 < names[losses][term] < 100
    sum(names["sgfem_losses"].values()).backward()
    assert names["retinanet"].head.sgfem.fusion["logits"].weight.grad.any()
    sum(names["sodet_losses"].values()).backward()
    assert names["sodet"].second.backbone.bottom_up.stem.conv1.extra_weight.grad.any()

"""Exports against their originals, in their own runtimes."""

import itertools
import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from detectron2.data import transforms as T
from helpers import FAMILIES, ROOT, examples_in, python, run_cli
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import priorseg
from priorseg.data import read_rgb
from priorseg.errors import UserError
from priorseg.export import graph
from priorseg.export.formats import SUFFIXES
from priorseg.export.resize import resize, resized_size
from priorseg.workflows.tools import export_model

SIDES = st.integers(1, 300)
# Runs the manual's example on each picture, where neither torch nor priorseg can be imported.
HARNESS = """
import shutil, sys, numpy
sys.modules.update(torch=None, priorseg=None, PIL=None)
for name in sys.argv[1:]:
    shutil.copy(name, "photo.jpg")
    exec(open("example.py").read(), names := {})
    numpy.savez(name, names["boxes"], names["scores"], names["classes"], *names["masks"])
"""


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(SIDES, SIDES, SIDES, SIDES)
def test_the_graphs_resize_is_pillows(height, width, new_height, new_width):
    rgb = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    theirs = np.asarray(Image.fromarray(rgb).resize((new_width, new_height), Image.BILINEAR))
    ours = resize(torch.tensor(rgb), *torch.tensor([new_height, new_width])).numpy()
    assert np.abs(ours - theirs).max() <= 1
    assert (ours != theirs).mean() < 1e-3


@pytest.mark.parametrize("size", [(480, 640), (1080, 1920), (4000, 6000), (900, 300), (50, 50)])
def test_the_graphs_size_is_detectron2s(size):
    theirs = T.ResizeShortestEdge(800, 1333).get_transform(np.empty((*size, 0)))
    assert resized_size(*torch.tensor(size), 800, 1333) == (theirs.new_h, theirs.new_w)


def assert_same(found, boxes, scores, classes, masks=None):
    assert len(scores) == len(found)
    # Scores that are nearly equal may come in either order.
    order = (found.pred_boxes.tensor[:, None] - torch.tensor(boxes)).abs().sum(2)
    order = (order + 1e3 * (found.pred_classes[:, None] != torch.tensor(classes))).numpy()
    order = order.argmin(1) if len(found) else []
    assert np.allclose(found.scores, scores[order], rtol=0, atol=1e-3)
    assert np.allclose(found.pred_boxes.tensor, boxes[order], rtol=0, atol=0.05)
    assert np.array_equal(found.pred_classes, classes[order])
    assert found.has("pred_masks") == (masks is not None)
    if masks is not None:
        ours, theirs = found.pred_masks.numpy(), masks[order]
        assert ours.shape == theirs.shape
        assert all((x & y).sum() >= 0.99 * (x | y).sum() for x, y in zip(ours, theirs, strict=True))


# The formats that every run of the suite tries. For the other families it is ONNX.
QUICK = {
    "condinst": ["onnx", "torchscript"],
    "faster_rcnn_r50": [],
    "cascade_mask_rcnn_r50": ["torchscript"],
    "gcnet_r50": ["openvino"],
}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        pytest.param(*x, marks=() if x[1] in QUICK.get(x[0], ["onnx"]) else pytest.mark.slow)
        for x in itertools.product(FAMILIES, SUFFIXES)
    ],
)
def test_an_export_gives_the_originals_detections_at_other_sizes(
    trained, scenes, tmp_path, name, kind
):
    model, file = (
        priorseg.load(trained(name), "cpu", "float32"),
        tmp_path / f"model{SUFFIXES[kind]}",
    )
    # Traced where there is little or nothing to find, so that no count can stick.
    Image.new("RGB", (64, 64), (60, 60, 60)).save(tmp_path / "blank.png")
    run_cli(
        "export", trained(name), "--format", kind, "--data", tmp_path / "blank.png", "--out", file
    )
    pictures = [tmp_path / "blank.png"]
    for number, size in enumerate([(96, 96), (211, 150), (70, 131)], start=1):
        pictures.append(tmp_path / f"{number}.png")
        Image.open(scenes / f"val/000{number}.png").resize(size).save(pictures[-1])
    originals = model(pictures)
    assert all(map(len, originals[1:]))

    exported = priorseg.load(file)
    assert (exported.classes, exported.threshold) == (model.classes, model.threshold)
    for found, own in zip(originals[1:], exported(pictures[1:]), strict=True):
        fields = own.get_fields() | {"pred_boxes": own.pred_boxes.tensor}
        assert_same(found, *(x.numpy() for x in fields.values()))
    if kind == "onnx":
        [example] = [x for x in examples_in("export.md") if "onnxruntime" in x]
        assert len(example.splitlines()) <= 15
        (tmp_path / "example.py").write_text(example)
        (tmp_path / "harness.py").write_text(HARNESS)
        python("harness.py", *pictures[1:], cwd=tmp_path, ORT_DISABLE_TELEMETRY="1")
        for found, picture in zip(originals[1:], pictures[1:], strict=True):
            assert_same(found, *np.load(f"{picture}.npz").values())


@pytest.mark.parametrize("kind", SUFFIXES)
@pytest.mark.parametrize(
    "name", ["condinst", pytest.param("mask_rcnn_r50", marks=pytest.mark.slow)]
)
def test_an_export_that_finds_nothing(trained, tmp_path, name, kind, capsys):
    run_cli("export", trained(name), "--threshold 1 --format", kind, "--out", tmp_path)
    assert "twin" in capsys.readouterr().err
    found = priorseg.load(tmp_path)(np.zeros((50, 70, 3), np.uint8))
    assert (found.pred_boxes.tensor.shape, found.pred_masks.shape) == ((0, 4), (0, 50, 70))


@pytest.mark.parametrize("flag", ["--precision bfloat16", "--int8"])
@pytest.mark.parametrize("name", ["gcnet_r50", pytest.param("condinst", marks=pytest.mark.slow)])
def test_reduced_precision_through_eval_predict_and_info(trained, scenes, tmp_path, name, flag):
    run = trained(name)
    file = tmp_path / "m.xml"
    run_cli("export", run, "--format openvino", flag, "--data", scenes, "--out", file)
    run_cli("eval", file, "--data", scenes, "--json", tmp_path / "ap.json")
    ap = json.loads((tmp_path / "ap.json").read_text())["segm"]["AP"]
    assert ap == pytest.approx(priorseg.load(run).card.scores["segm"]["AP"], abs=6)
    assert ("FakeQuantize" in file.read_text()) == (flag == "--int8")
    run_cli("predict", file, scenes / "val/0001.png", "--out", tmp_path / "drawn")
    assert "segmentation" in json.loads((tmp_path / "drawn/predictions.json").read_text())[0]
    run_cli("info", file, "--json", tmp_path / "info.json")
    assert json.loads((tmp_path / "info.json").read_text())["precision"] in flag


def test_int8_needs_images_in_which_the_model_finds_something(trained, scenes, tmp_path, capsys):
    flags = "--format openvino --int8 --threshold 1 --data"
    run_cli("export", trained("fcos"), flags, scenes / "val/0001.png", "--out", tmp_path, status=2)
    assert "finds nothing" in capsys.readouterr().err


@pytest.mark.parametrize("flags", ["", "--threshold 1"])
def test_a_mismatch_is_an_error_and_replaces_nothing(trained, tmp_path, monkeypatch, capsys, flags):
    monkeypatch.setattr(graph, "resize", lambda *given: resize(*given) * 0.9)
    (tmp_path / "m.onnx").write_text("the earlier one")
    run_cli("export", trained("fcos"), flags, "--format onnx --out", tmp_path / "m.onnx", status=2)
    assert "differs from the model" in capsys.readouterr().err
    assert [x.read_text() for x in tmp_path.iterdir()] == ["the earlier one"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--format tflite --out m", "onnx, torchscript, openvino"),
        ("--format openvino --int8 --out m", "--data"),
        ("--format onnx --precision bfloat16 --out m", "Only --format openvino"),
        ("--format torchscript --out model_best.pth", "suffix .ts"),
    ],
)
def test_mistakes(run, tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    run_cli("export", run, flags, status=2)
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["m.onnx", "m.xml"])
def test_a_damaged_export_is_refused(tmp_path, name):
    (tmp_path / name).write_text("<nonsense>")
    with pytest.raises(UserError, match="damaged"):
        priorseg.load(tmp_path / name)


def test_torchscript_that_would_write_a_file_is_not_opened(tmp_path, monkeypatch):
    class Writer(torch.nn.Module):
        def forward(self, image):
            torch.save(image, "written")
            return image

    monkeypatch.chdir(tmp_path)
    torch.jit.save(torch.jit.script(Writer()), "m.ts")
    with pytest.raises(UserError, match=r"uses torch\.save"):
        priorseg.load("m.ts")


def test_the_tool_takes_a_runs_config_and_its_own_weights(run, scenes, tmp_path, capsys):
    moved = shutil.copytree(run, tmp_path / "moved")
    flags = f"--export-method tracing --format onnx --run-eval --output {tmp_path / 'out'}"
    export_model(["--config-file", str(moved / "config.yaml"), *flags.split()])
    assert f"{priorseg.load(run).card.scores['segm']['AP']:.2f}" in capsys.readouterr().out
    python(ROOT / "tools/export_model.py", "--config-file", run, "--output .", cwd=tmp_path)
    [example] = [x for x in examples_in("export.md") if "torch.jit" in x]
    cv2.imwrite(str(tmp_path / "photo.jpg"), read_rgb(scenes / "val/0001.png")[..., ::-1])
    (tmp_path / "example.py").write_text(f"{example}\nprint(len(scores))")
    assert int(python("example.py", cwd=tmp_path)) > 0


SIGNAL_AFTER_OPENVINO = """
import gc, signal, sys, priorseg
first, second = priorseg.load(sys.argv[1]), priorseg.load(sys.argv[1])
del first, second
gc.collect()
signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
signal.raise_signal(signal.SIGUSR1)
"""


def test_a_signal_after_two_openvino_models_is_no_crash(trained, tmp_path):
    run_cli("export", trained("fcos"), "--format openvino --out", tmp_path)
    (tmp_path / "script.py").write_text(SIGNAL_AFTER_OPENVINO)
    assert python("script.py model.xml", cwd=tmp_path) == "handled\n"


def test_onnx_runtime_leaves_no_identifier_or_report(trained, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    places = {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    run_cli("export", trained("fcos"), "--format onnx --out", tmp_path)
    (tmp_path / "script.py").write_text(
        "import os, priorseg\nos.environ.pop('ORT_DISABLE_TELEMETRY')\npriorseg.load('model.onnx')"
    )
    python("script.py", cwd=tmp_path, **places)
    assert not list(home.rglob("*onnxruntime*"))

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import run_cli
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_iou

import priorseg
from priorseg.data import read_rgb, shapes
from priorseg.errors import UserError


def test_quickstart(tmp_path):
    run_cli("quickstart --out", tmp_path)
    assert json.loads((tmp_path / "scores.json").read_text())["segm"]["AP"] >= 40
    assert len(list((tmp_path / "pictures").glob("*.png"))) == 8
    assert len(priorseg.load(tmp_path / "model.onnx")(tmp_path / "data/val/0001.png")) > 0
    run_cli("info", tmp_path / "run", "--json", tmp_path / "info.json")
    assert json.loads((tmp_path / "info.json").read_text())["priors"] == ["sgfem", "glrdn", "sodet"]


def test_help_does_not_import_torch():
    code = "import sys, priorseg.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_eval_gives_pycocotools_score_of_predictions_json(run, scenes, tmp_path):
    run_cli("eval", run, "--data", scenes, "--json", tmp_path / "ap.json")
    run_cli("predict", run, scenes / "val", "--precision float32 --out", tmp_path / "out")
    truth = COCO(scenes / "val.json")
    for x in truth.dataset["annotations"]:
        rows, columns = shapes.decode(x["segmentation"]).nonzero()
        box = [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
        x.update(area=len(rows), bbox=box, iscrowd=0)
    truth.dataset["info"] = {}
    for kind, ours in json.loads((tmp_path / "ap.json").read_text()).items():
        theirs = COCOeval(truth, truth.loadRes(str(tmp_path / "out/predictions.json")), kind)
        theirs.evaluate(), theirs.accumulate(), theirs.summarize()
        assert ours["AP"] > 10
        assert [ours["AP"], ours["AP50"], ours["AP75"]] == pytest.approx(100 * theirs.stats[:3])


def test_load_takes_files_arrays_and_lists(run, scenes):
    model, file = priorseg.load(run, precision="float32"), scenes / "val/0001.png"
    large = read_rgb(file).repeat(3, axis=0).repeat(3, axis=1)
    alone, (from_array, enlarged) = model(str(file)), model([read_rgb(file), large])
    assert torch.equal(alone.pred_masks, from_array.pred_masks)
    assert enlarged.pred_masks.shape[1:] == (288, 288)
    assert box_iou(enlarged.pred_boxes.tensor[:1] / 3, alone.pred_boxes.tensor).max() > 0.8
    with pytest.raises(UserError, match="uint8"):
        model(large / 255)


def test_predict_keeps_every_picture_and_every_original(run, scenes, tmp_path, capsys):
    photos = tmp_path / "photos"
    for name in ("a", "b"):
        (photos / name).mkdir(parents=True)
        shutil.copy(scenes / "val/0001.png", photos / name / "x.png")
    Image.new("RGB", (1, 700)).save(photos / "a/x.jpg")
    (photos / "broken.jpg").write_text("not a picture")
    run_cli("predict", run, photos, "--out", photos, status=2)
    assert (photos / "a/x.png").read_bytes() == (scenes / "val/0001.png").read_bytes()

    for _ in range(2):
        run_cli("predict", run, photos, "--out", photos / "out", status=2)
    assert "broken.jpg" in capsys.readouterr().err
    written = {x.relative_to(photos / "out").as_posix() for x in (photos / "out").rglob("*.*")}
    assert written == {"a/x.png", "a/x.jpg", "b/x.png", "predictions.json"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train condinst_tiny --data nowhere --out run", "nowhere is not a file"),
        ("train condinst_tiny --out run", "--data"),
        ("train condinst_tiny --out run --device abacus", "abacus"),
        ("train condinst_tiny --out run --precision float8", "float32"),
        ("eval nothing.pth --data .", "no file or run folder nothing.pth"),
        ("info condinst_r51", "Did you mean condinst_r50"),
    ],
)
def test_a_mistake_exits_2_with_a_message(command, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_cli(command, status=2)
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())

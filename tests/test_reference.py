"""Against AdelaiDet's own outputs, losses, gradients and AP, from the same weights."""

import json

import numpy as np
import pytest
import torch
from detectron2.structures import BitMasks, Boxes, Instances
from helpers import run_cli

from priorseg.checkpoint import read_model
from priorseg.checkpoint.adelaidet import priorseg_name
from priorseg.checkpoint.starts import MSRA


@pytest.fixture(scope="module")
def model_file(shared, tmp_path_factory):
    out = tmp_path_factory.mktemp("reference") / "m.pth"
    checkpoint = shared / "reference/adelaidet_condinst_r18_balloon.pth"
    run_cli("convert", checkpoint, "--config condinst_r18 --classes balloon --size 384 --out", out)
    return out


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "reference/expected.json").read_text())


@pytest.fixture(scope="module")
def arrays(shared):
    return {
        name: torch.from_numpy(x) for name, x in np.load(shared / "reference/batch.npz").items()
    }


def assert_agrees(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4 * float(theirs.abs().max()))


@torch.no_grad()
def test_head_outputs(model_file, arrays):
    model, _ = read_model(model_file)
    dense = model.dense(model.preprocess([{"image": arrays["image0"]}]))
    outputs = dense._asdict() | {"centerness_logits": dense.quality_logits}
    for name in ("class_logits", "distances", "centerness_logits"):
        theirs = torch.cat([arrays[f"p{level}_{name}"].flatten(1).T for level in range(3, 8)])
        assert_agrees(outputs[name][0].reshape(theirs.shape), theirs)
    assert_agrees(model.mask_branch(dense.features)[0], arrays["mask_features"])


@torch.no_grad()
def test_detections(model_file, arrays):
    found = read_model(model_file)[0]([{"image": arrays["image0"]}])[0]["instances"]
    assert_agrees(found.pred_boxes.tensor, arrays["pred_boxes"])
    assert_agrees(found.scores, arrays["pred_scores"])
    assert (found.pred_masks != arrays["pred_masks"]).sum() <= 2


def test_losses_and_gradients(model_file, arrays, expected):
    batch = []
    for i in (0, 1):
        image, boxes = arrays[f"image{i}"], arrays[f"boxes{i}"]
        instances = Instances(
            image.shape[1:], gt_boxes=Boxes(boxes), gt_masks=BitMasks(arrays[f"masks{i}"])
        )
        instances.gt_classes = torch.zeros(len(boxes), dtype=torch.int64)
        batch.append({"image": image, "instances": instances})
    model = read_model(model_file)[0].train()
    losses = model(batch)
    sum(losses.values()).backward()

    assert {name: x.item() for name, x in losses.items()} == pytest.approx(
        expected["losses"], rel=1e-3
    )
    norms = {
        name: model.get_parameter(priorseg_name(name)).grad.norm().item()
        for name in expected["gradient_norms"]
    }
    assert norms == pytest.approx(expected["gradient_norms"], rel=1e-3)


def test_balloon_ap(model_file, shared, expected, tmp_path):
    run_cli("eval", model_file, "--data", shared / "data/balloon", "--json", tmp_path / "ap.json")
    scores = json.loads((tmp_path / "ap.json").read_text())
    for kind, theirs in expected["balloon_val"].items():
        assert {name: scores[kind][name] for name in theirs} == pytest.approx(theirs, abs=0.1)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("CondInst_MS_R_50", "condinst_r50"),
        ("CondInst_MS_R_50_sem", "condinst_r50"),
        ("FCOS_R_50", "fcos_r50"),
    ],
)
def test_published_models_get_their_preprocessing_and_classes(
    shared, tmp_path, capsys, name, config
):
    shapes = json.loads((shared / "reference/adelaidet_r50_shapes.json").read_text())[name]
    torch.save(
        {key: torch.ones(1).expand(shape or [1]).reshape(shape) for key, shape in shapes.items()},
        tmp_path / "a.pth",
    )
    run_cli("convert", tmp_path / "a.pth", "--config", config, "--out", tmp_path / "m.pth")

    model, card = read_model(tmp_path / "m.pth")
    assert card.preprocessing["image_format"] == "BGR"
    assert model.pixel_mean.flatten().tolist() == pytest.approx([103.53, 116.28, 123.675])
    assert model.pixel_std.flatten().tolist() == [1, 1, 1]
    assert model.backbone.bottom_up.res3[0].conv1.stride == (2, 2)
    assert (card.classes[0], card.classes[-1], card.category_ids[-1]) == (
        "person",
        "toothbrush",
        90,
    )
    assert model.selector.threshold_with_quality == (config == "condinst_r50")
    assert str(MSRA) in capsys.readouterr().err

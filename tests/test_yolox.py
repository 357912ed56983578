import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.config import instantiate
from detectron2.utils.events import EventStorage
from helpers import build, example, run_cli, small_config
from torch.testing import assert_close
from yolox_case import BOXES, CLASSES, SIZE, images, weights

from priorseg.checkpoint import read_model
from priorseg.config import get_config, set_data
from priorseg.data import Mosaic
from priorseg.engine import train
from priorseg.modeling.dense.structures import GroundTruth
from priorseg.workflows.info import describe_config


def test_its_size_is_its_papers():
    facts = describe_config(get_config("yolox_s"))
    assert round(facts["parameters"] / 1e6, 2) == 8.97
    assert 2 * facts["gmacs"] == pytest.approx(26.8, rel=0.01)


def test_an_official_checkpoint_gives_the_makers_numbers(tmp_path):
    """yolox_0_3_0.json holds what the `yolox` package computed on yolox_case.py."""
    theirs = json.loads((Path(__file__).parent / "yolox_0_3_0.json").read_text())
    checkpoint = {"model": weights(theirs["shapes"]), "best_ap": np.float64(0.4), "start_epoch": 3}
    torch.save(checkpoint, tmp_path / "ckpt.pth")
    run_cli("convert", tmp_path / "ckpt.pth", "--config yolox_s --out", tmp_path / "m.pth")
    model, card = read_model(tmp_path / "m.pth")
    assert (card.classes[0], card.preprocessing["image_format"]) == ("person", "BGR")
    batch = [example(boxes, SIZE) | {"image": x} for boxes, x in zip(BOXES, images(), strict=True)]
    for inputs, classes in zip(batch, CLASSES, strict=True):
        inputs["instances"].gt_classes = torch.tensor(classes, dtype=torch.int64)

    with torch.no_grad():
        found = model.detect(model.preprocess(batch))[0]
    ours = torch.column_stack([found.boxes, found.scores, found.classes])[:10]
    assert_close(ours, torch.tensor(theirs["detections"]), rtol=1e-4, atol=1e-3)
    with EventStorage(start_iter=89_999):
        losses = model.train()(batch)
    assert {name: x.item() for name, x in losses.items()} == pytest.approx(
        theirs["losses"], rel=1e-4
    )


@pytest.mark.parametrize(
    "boxes",
    [
        [(0, 0, 1, 1)],
        [(95, 63, 96, 64)],
        [(10, 10, 50, 50)] * 2,
        [(x, y, x + 3, y + 2) for x in range(0, 75, 3) for y in range(0, 60, 3)],
    ],
    ids=["1 px", "far corner", "identical", "500"],
)
def test_simota_takes_any_valid_boxes(boxes):
    model, batch = build(small_config("yolox_s")).train(), [example(boxes, (64, 96))]
    truth = GroundTruth.of([batch[0]["instances"]], "cpu")
    objects, labels, _ = model.criterion.assigner(model.dense(model.preprocess(batch)), truth)
    positive = labels >= 0
    assert positive.any()
    assert torch.equal(labels[positive], truth.classes[0, objects[positive]])
    with EventStorage(start_iter=89_999):
        sum(model(batch).values()).backward()
    assert all(x.grad.isfinite().all() for x in model.parameters())


def test_sgfem_changes_only_the_class_scores_of_strides_16_and_32():
    model = build(small_config("yolox_s", ["sgfem"])).eval()
    images = model.preprocess([example()])
    before = model.dense(images)
    torch.nn.init.normal_(model.sgfem.fusion["classifier"].weight)
    after = model.dense(images)
    changed = (before.class_logits != after.class_logits)[0].any(1)
    assert torch.equal(changed, before.points.strides > 8)
    assert_close((before.distances, before.quality_logits), (after.distances, after.quality_logits))


def test_the_closing_phase_and_the_moving_average(scenes, tmp_path, monkeypatch):
    mosaics, mosaic = [], Mosaic.__call__
    monkeypatch.setattr(Mosaic, "__call__", lambda *x: mosaics.append(1) or mosaic(*x))
    monkeypatch.setattr("priorseg.engine.averaging._RAMP_STEPS", 2)
    cfg = small_config("yolox_s", overrides=["train.checkpointer={period:1,max_to_keep:9}"])
    cfg.train.update(max_iter=4, closing_start=0.5, log_period=1, output_dir=str(tmp_path))
    set_data(cfg, str(scenes))
    train(cfg)
    lines = [json.loads(x) for x in (tmp_path / "metrics.json").read_text().splitlines()]
    # The log holds running medians, which pass 0 once half of the steps have the loss.
    assert [x["loss_yolox_l1"] > 0 for x in lines if "lr" in x] == [False, False, False, True]
    assert len(mosaics) == 2 * cfg.dataloader.train.total_batch_size

    def check_step_four():
        third, fourth = (torch.load(tmp_path / f"model_000000{x}.pth") for x in (2, 3))
        decay, name = 0.9998 * (1 - math.exp(-4 / 2)), "head.levels.0.box.weight"
        trained = fourth["trainer"]["hooks"]["MovingAverage"][name]
        assert_close(fourth["model"][name], decay * third["model"][name] + (1 - decay) * trained)
        # One step of Adam from the trained weights, not from their average.
        step = trained - third["trainer"]["hooks"]["MovingAverage"][name]
        assert 0 < step.abs().max() < 1.2 * lines[3]["lr"]

    check_step_four()
    (tmp_path / "last_checkpoint").write_text("model_0000002.pth")
    train(cfg, resume=True)
    check_step_four()
    assert len(mosaics) == 2 * cfg.dataloader.train.total_batch_size


@pytest.mark.parametrize("mix_up", [0, 1])
def test_mixed_objects_stay_on_their_pixels(scenes, mix_up):
    cfg = small_config("yolox_s", ["gada"], [f"dataloader.train.mapper.mixing.1.prob={mix_up}"])
    set_data(cfg, str(scenes))
    cfg.dataloader.train.mapper.update(
        masks="full", augmentations=cfg.dataloader.train.mapper.augmentations[:2]
    )
    cfg.dataloader.train.mapper.mixing[0].size = 96
    mapper, counts = instantiate(cfg.dataloader.train.mapper), []
    for record in mapper.records[:12]:
        inputs = mapper(record)
        masks, boxes = inputs["instances"].gt_masks, inputs["instances"].gt_boxes.tensor
        # The scenes' objects are bright, and all else is no brighter than the gray border.
        brightness = inputs["image"].amax(0)
        assert (masks.tensor.any(0) | (brightness < 135)).float().mean() > 0.96
        if not mix_up and len(masks):
            assert (brightness[masks.tensor.any(0)] > 135).float().mean() > 0.9
        tight, drawn = masks.get_bounding_boxes().tensor, masks.nonempty()
        assert ((tight - boxes)[drawn] * torch.tensor([1, 1, -1, -1]) > -2).all()
        counts.append(len(masks))
    assert max(counts) > 4

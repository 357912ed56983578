"""Every family, with the priors that suit it, through everything that exists."""

import json
import re

import pytest
from detectron2.utils.events import EventStorage
from helpers import build, example, run_cli, small_config, tiny_config
from torch.testing import assert_close

import priorseg
from priorseg.config import add_priors, get_config, set_data, set_size
from priorseg.data.scenes import write_scenes
from priorseg.engine import train
from priorseg.errors import UserError
from priorseg.evaluation import COCOMetric

ON_MASKS = ["gada", "glrdn", "sodet"]
SUITS = {
    "faster_rcnn_r50": ["gada"],
    "mask_rcnn_r50": ON_MASKS,
    "cascade_mask_rcnn_r50": ON_MASKS,
    "gcnet_r50": ON_MASKS,
    "yolox_s": ["gada", "sgfem"],
}
DENSE = {"fcos": ["gada", "sgfem"], "condinst": ["sgfem", *ON_MASKS]}


@pytest.mark.parametrize("name", SUITS)
@pytest.mark.parametrize("objects", [(0, 0), (0, 2)])
def test_images_without_objects(name, objects):
    model = build(small_config(name, SUITS[name])).train()
    with EventStorage(start_iter=89_999):
        losses = model([example() if count else example(boxes=()) for count in objects])
    sum(losses.values()).backward()
    of_objects = [x for key, x in losses.items() if re.search("mask|glrdn|box_reg|iou|l1", key)]
    assert {bool(x > 0) for x in of_objects} == {any(objects)}
    # DistributedDataParallel hangs on a rank where a parameter gets no gradient.
    trained = [x for x in model.parameters() if x.requires_grad]
    assert all(x.grad is not None and x.grad.isfinite().all() for x in trained)


@pytest.mark.parametrize("name", SUITS)
def test_train_reload_eval_predict_and_info(name, scenes, tmp_path, monkeypatch):
    seen, process = [], COCOMetric.process
    monkeypatch.setattr(COCOMetric, "process", lambda *x: seen.append(x[2][0]) or process(*x))
    cfg = small_config(name, SUITS[name], ["train.max_iter=4", "train.eval_period=4"])
    if name == "yolox_s":
        cfg.model.selector.threshold = 0
    set_data(cfg, str(scenes))
    run = cfg.train.output_dir = tmp_path / "run"
    kinds = ["bbox", "segm"] if "sodet" in SUITS[name] else ["bbox"]
    train(cfg)
    in_training = seen[-1]["instances"]
    run_cli("eval", run, "--data", scenes, "--json", tmp_path / "ap.json")
    assert list(json.loads((tmp_path / "ap.json").read_text())) == kinds
    assert_close(seen[-1]["instances"].scores[:5], in_training.scores[:5], rtol=1e-4, atol=0)
    assert len(in_training) >= 5
    run_cli("predict", run, scenes / "val/0001.png", "--out", tmp_path / "drawn")
    assert (tmp_path / "drawn/0001.png").exists()
    run_cli("info", run, "--json", tmp_path / "info.json")
    assert json.loads((tmp_path / "info.json").read_text())["priors"] == SUITS[name][1:]
    run_cli("train", run / "config.yaml", "--init", run, "--out", tmp_path / "again")
    assert priorseg.load(tmp_path / "again").classes == ["disc", "triangle", "star"]


@pytest.mark.parametrize(
    ("name", "prior", "reason"),
    [
        ("faster_rcnn_r50", "glrdn", "predicts none"),
        ("yolox_s", "sodet", "predicts none"),
        ("mask_rcnn_r50", "sgfem", "one-stage"),
    ],
)
def test_a_prior_that_does_not_suit_is_refused(name, prior, reason):
    with pytest.raises(UserError, match=reason):
        add_priors(get_config(name), [prior])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prior"),
    [(name, prior) for name, priors in (SUITS | DENSE).items() for prior in ["none", *priors]],
)
def test_it_overfits_a_few_images(name, prior, tmp_path):
    write_scenes(tmp_path, train=4, val=0, size=128)
    steps = 500 if name == "yolox_s" else 250  # With fewer, its AP hangs on the seed.
    priors = [prior] * (prior != "none")
    schedule = [f"train.max_iter={steps}", f"train.eval_period={steps}"]
    if name in DENSE:
        cfg = tiny_config(priors, schedule, masks=name == "condinst")
        cfg.dataloader.train.total_batch_size = 4
    else:
        cfg = small_config(name, priors, schedule)
    set_size(cfg, 128)
    if name == "yolox_s":
        cfg.train.update(closing_start=0.25)
    set_data(cfg, str(tmp_path / "train.json"), str(tmp_path / "train.json"))
    cfg.train.update(output_dir=str(tmp_path / "run"), precision="float32")
    scores = {kind: round(x["AP"], 1) for kind, x in train(cfg).items()}
    print(name, prior, scores)
    assert min(scores.values()) >= 80

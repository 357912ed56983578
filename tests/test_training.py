import itertools
import json
import shutil
from copy import deepcopy

import pytest
import torch
from detectron2.utils.events import EventStorage
from helpers import example, logged, run_cli, short_config, tiny_model
from torch.testing import assert_close

import priorseg
from priorseg.checkpoint import read_model
from priorseg.config import get_config
from priorseg.engine import train
from priorseg.engine.trainer import Trainer
from priorseg.errors import UserError
from priorseg.plain import to_plain
from priorseg.runtime import Runtime


def one_step(model, batches, **options):
    """How much one step of plain SGD at rate 1 changes the weights."""
    model = deepcopy(model)
    before = torch.cat([x.detach().flatten() for x in model.parameters()])
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    trainer = Trainer(
        model=model,
        data_loader=itertools.cycle(batches),
        optimizer=optimizer,
        runtime=Runtime("cpu", "float32"),
        **options,
    )
    with EventStorage():
        trainer.run_step()
    return torch.cat([x.detach().flatten() for x in model.parameters()]) - before


def test_accumulation_averages_and_clipping_scales():
    model, batches = tiny_model(), [[example()], [example([(5, 5, 60, 40)])]]
    steps = [one_step(model, [batch]) for batch in batches]
    assert_close(one_step(model, batches, accumulation=2), sum(steps) / 2, rtol=1e-4, atol=1e-5)
    assert_close(
        one_step(model, batches, clip_norm=0.1),
        0.1 * steps[0] / steps[0].norm(),
        rtol=1e-3,
        atol=1e-6,
    )


def test_the_run_folder(run, scenes):
    names = {x.name for x in run.iterdir()}
    assert {"config.yaml", "model_best.pth", "model_final.pth", "curves.png", "log.txt"} <= names
    assert any(name.startswith("events.out.tfevents") for name in names)
    history = logged(run, "segm/AP")
    assert len(history) == 5
    assert priorseg.load(run, "cpu", "float32").evaluate(scenes)["segm"]["AP"] == pytest.approx(
        max(history.values()), abs=0.1
    )


def test_the_best_model_is_kept_when_a_later_one_is_worse(scenes, tmp_path, monkeypatch):
    scores = iter([10.0, 30.0, 20.0, 5.0])
    monkeypatch.setattr(
        "priorseg.engine.validation.Scorer.__call__", lambda *_: {"segm": {"AP": next(scores)}}
    )
    train(
        short_config(
            scenes,
            tmp_path,
            overrides=["train.eval_period=1", "train.checkpointer={period:1,max_to_keep:9}"],
        )
    )
    assert_close(
        read_model(tmp_path)[0].state_dict(),
        read_model(tmp_path / "model_0000001.pth")[0].state_dict(),
    )


@pytest.mark.parametrize(
    ("priors", "overrides", "masks"),
    [
        (["random_crop", "sgfem"], ["model.second_head=false", "model.sgfem.depth=2"], False),
        (
            ["random_shift", "glrdn"],
            ["model.glrdn.kind=l1", "dataloader.train.num_workers=1"],
            True,
        ),
        (
            ["gada", "sodet"],
            ["train.cache_maps=false", "model.fusion=c", "model.binary=true"],
            True,
        ),
        ([], ["train.precision=bfloat16", "optimizer.betas=[0.9,0.99]"], True),
        ([], ["train.precision=float16", "train.max_iter=2"], False),
    ],
)
def test_options_train_and_reload(scenes, tmp_path, priors, overrides, masks):
    scores = train(short_config(scenes, tmp_path, priors, overrides, masks))
    assert list(scores) == ["bbox", "segm"][: 1 + masks]
    assert (
        priorseg.load(tmp_path / "model_final.pth")(scenes / "val/0001.png").has("pred_masks")
        == masks
    )


def test_a_seed_repeats_a_run(scenes, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train(short_config(scenes, tmp_path / name, ["gada"], [f"train.seed={seed}"]))
    a, b, c = (logged(tmp_path / name, "total_loss") for name in "abc")
    assert a == b != c


def test_a_run_is_resumed_and_never_overwritten(scenes, tmp_path):
    cfg = short_config(
        scenes, tmp_path, ["sodet"], ["train.max_iter=6", "train.checkpointer.period=3"]
    )
    train(cfg)
    rates, step_one = logged(tmp_path, "lr"), (tmp_path / "step1/model_best.pth").read_bytes()
    with pytest.raises(UserError, match="--resume"):
        train(cfg)

    (tmp_path / "last_checkpoint").write_text("model_0000002.pth")
    (tmp_path / "metrics.json").unlink()
    train(cfg, resume=True)
    assert logged(tmp_path, "lr") == pytest.approx({x: rates[x] for x in (3, 4, 5)})
    state = torch.load(tmp_path / "model_final.pth", weights_only=True)["trainer"]
    optimizer = state.get("_trainer", state)["optimizer"]
    assert {int(x["step"]) for x in optimizer["state"].values()} == {6}
    assert (tmp_path / "step1/model_best.pth").read_bytes() == step_one


def test_a_loss_that_is_not_finite_stops_the_run(scenes, tmp_path):
    with pytest.raises(UserError, match="infinite or NaN"):
        train(short_config(scenes, tmp_path, overrides=["optimizer.lr=1e30"]))
    assert not list(tmp_path.glob("*.pth"))


def test_init_brings_the_models_preprocessing(scenes, tmp_path):
    changes = ["dataloader.train.mapper.image_format=BGR", "model.pixel_std=[50,60,70]"]
    train(short_config(scenes, tmp_path / "a", overrides=changes))
    cfg = short_config(scenes, tmp_path / "b", ["sgfem"])
    cfg.train.init_checkpoint = str(tmp_path / "a")
    train(cfg)
    model, card = read_model(tmp_path / "b")
    assert (card.preprocessing["image_format"], model.pixel_std.flatten().tolist()) == (
        "BGR",
        [50, 60, 70],
    )

    cfg = short_config(scenes, tmp_path / "c", ["sodet"])
    cfg.model.first.path = str(tmp_path / "a")
    train(cfg)
    assert read_model(tmp_path / "c")[0].swap_channels
    assert not (tmp_path / "c/step1").exists()


def test_users_text_stays_text(scenes, tmp_path):
    names = ["${oc.env:HOME}", "$\\nope$ \\${", "null"]
    data = shutil.copytree(scenes, tmp_path / "${data}")
    for file in data.glob("*.json"):
        content = json.loads(file.read_text())
        content["categories"] = [{"id": i, "name": name} for i, name in enumerate(names, start=1)]
        file.write_text(json.dumps(content))
    out = tmp_path / "${run}"
    run_cli(
        "train condinst_tiny train.max_iter=2 model.selector.threshold=0 --data", data, "--out", out
    )
    assert to_plain(get_config(out / "config.yaml").dataloader.classes)["names"] == names
    run_cli("predict", out, data / "val/0001.png", "--threshold 0 --out", tmp_path / "drawn")
    assert {
        x["category"] for x in json.loads((tmp_path / "drawn/predictions.json").read_text())
    } <= set(names)
    assert priorseg.load(out).classes == names

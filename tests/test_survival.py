"""Runs that are killed, signalled, starved or diverge."""

import errno
import multiprocessing
import os
import random
import resource
import shutil
import signal
import time

import pytest
import torch
from helpers import logged, run_cli, short_config, small_config
from torch.testing import assert_close

from priorseg.checkpoint import read_model
from priorseg.config import set_data
from priorseg.console import reporting_mistakes
from priorseg.engine import train
from priorseg.engine.folder import last_checkpoint
from priorseg.engine.trainer import Trainer
from priorseg.engine.validation import Scorer
from priorseg.errors import UserError, message_for
from priorseg.modeling import CondInst

# Its children start from a process that has imported torch, and not yet run it.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["priorseg.engine", "torch._dynamo", "torch.utils.tensorboard"])


def assert_same_run(folder, other):
    for name in ("model_final.pth", "model_best.pth"):
        (ours, card), (theirs, other_card) = read_model(folder / name), read_model(other / name)
        assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
        assert card == other_card


def train_in_own_group(cfg, stepped=None, largest_file=None):
    os.setpgrp()
    multiprocessing.set_start_method("fork", force=True)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    if stepped is not None:
        step = Trainer.run_step
        Trainer.run_step = lambda trainer: (step(trainer), stepped.set())
    with reporting_mistakes():
        train(cfg, resume=True)


def interrupted(cfg, number, delay):
    """The exit status, when the whole job gets the signal `delay` after its first step."""
    stepped = PROCESSES.Event()
    process = PROCESSES.Process(target=train_in_own_group, args=(cfg, stepped))
    process.start()
    while process.is_alive() and not stepped.wait(0.05):
        pass
    time.sleep(delay)
    if process.is_alive():
        os.killpg(process.pid, number)
    process.join(60)
    return process.exitcode


@pytest.mark.parametrize("kills", [5, pytest.param(20, marks=pytest.mark.slow)])
def test_a_run_that_is_killed_again_and_again_ends_as_one_that_is_not(scenes, tmp_path, kills):
    changes = [
        f"train.max_iter={3 * kills}",
        "train.checkpointer.period=2",
        "train.eval_period=4",
        "train.ema_decay=0.9",
        "model.glrdn.start_fraction=0.4",
        "model.max_masks=8",
    ]
    whole, killed = (
        short_config(scenes, tmp_path / x, ["gada", "sgfem", "glrdn", "sodet"], changes)
        for x in "ab"
    )
    began = time.monotonic()
    train(whole)
    step, moments, statuses = (time.monotonic() - began) / (6 * kills), random.Random(0), []
    while len(statuses) <= kills:  # Again, if the machine was busier as a step was timed.
        shutil.rmtree(tmp_path / "b", ignore_errors=True)
        statuses = []
        while len(statuses) < 10 * kills and 0 not in statuses:
            statuses.append(interrupted(killed, signal.SIGKILL, moments.uniform(0, 6 * step)))
        assert set(statuses) <= {-signal.SIGKILL, 0} and statuses[-1] == 0
        step *= 0.7
    assert_same_run(tmp_path / "a", tmp_path / "b")
    terms = logged(tmp_path / "a", "loss_glrdn")
    assert terms[0] == 0 < terms[3 * kills - 1]
    assert len(list(tmp_path.glob("b/model_0*"))) == 2
    assert not list(tmp_path.rglob("*.partial"))


def test_signals_save_and_stop_and_no_count_of_workers_changes_the_run(scenes, tmp_path):
    configs = [small_config("yolox_s", ["gada"], ["train.max_iter=40"]) for _ in range(2)]
    for cfg, name, workers in zip(configs, "ab", (0, 2), strict=True):
        set_data(cfg, str(scenes))
        cfg.train.update(output_dir=str(tmp_path / name), eval_period=0, accumulation=2)
        cfg.train.checkpointer.period, cfg.dataloader.train.num_workers = 1000, workers
        cfg.dataloader.train.total_batch_size = 2
    saved = []
    for number in (signal.SIGINT, signal.SIGTERM):
        assert interrupted(configs[1], number, 0.1) == 128 + number
        saved.append(torch.load(last_checkpoint(tmp_path / "b"))["iteration"])
    assert saved[0] < saved[1] < 39
    train(configs[0])
    train(configs[1], resume=True)
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_a_signal_during_validation_saves_and_the_validation_is_made_up(
    scenes, tmp_path, monkeypatch
):
    cfg = short_config(
        scenes, tmp_path, overrides=["train.eval_period=3", "train.checkpointer.period=9"]
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            Scorer, "__call__", lambda *_: signal.raise_signal(signal.SIGINT) or time.sleep(60)
        )
        train(cfg)
    assert last_checkpoint(tmp_path).name == "model_0000002.pth"
    train(cfg, resume=True)
    assert list(logged(tmp_path, "segm/AP")) == [2, 3]


def test_a_full_disk_leaves_the_last_checkpoint_whole(scenes, tmp_path):
    cfg = short_config(scenes, tmp_path)
    train(cfg)
    before, cfg.train.max_iter = (tmp_path / "model_final.pth").read_bytes(), 5
    process = PROCESSES.Process(target=train_in_own_group, args=(cfg, None, len(before) // 2))
    process.start()
    process.join()
    assert process.exitcode == 2
    assert (tmp_path / "model_final.pth").read_bytes() == before
    assert not list(tmp_path.glob(".*.partial"))
    assert "Free some space" in message_for(OSError(errno.ENOSPC, "No space left on device"))


def test_running_out_of_memory_gets_a_remedy(scenes, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(CondInst, "dense", lambda *_: torch.empty(2**58))
    run_cli("train condinst_tiny --data", scenes, "--out", tmp_path, status=2)
    assert "out of memory. Lower --size" in capsys.readouterr().err
    assert "--batch" in message_for(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate"))
    assert message_for(RuntimeError("shape mismatch")) is None


@pytest.mark.parametrize(
    ("spoil", "term"),
    [(lambda x: x * torch.inf, "loss_mask"), (lambda x: (x - x).sqrt(), "the gradient")],
)
def test_what_is_not_finite_is_named_and_never_saved(scenes, tmp_path, monkeypatch, spoil, term):
    batches, forward = [], CondInst.forward

    def spoilt(model, batch):
        batches.append(batch)
        losses = forward(model, batch)
        return losses | {"loss_mask": spoil(losses["loss_mask"])} if len(batches) == 3 else losses

    cfg = short_config(scenes, tmp_path, overrides=["train.checkpointer.period=1"])
    with monkeypatch.context() as patch, pytest.raises(UserError) as refusal:
        patch.setattr(CondInst, "forward", spoilt)
        train(cfg)
    assert f"iteration 3, {term} became" in str(refusal.value)
    assert all(x["file_name"] in str(refusal.value) for x in batches[-1])
    assert last_checkpoint(tmp_path).name == "model_0000001.pth"

    cfg.optimizer.lr = 1e-9
    train(cfg, resume=True)
    rates = logged(tmp_path, "lr")
    assert rates[1] > 1e-3 > 1e-8 > rates[2]


def test_early_stopping_counts_across_a_resume(scenes, tmp_path, monkeypatch):
    scores = iter([10, 30, 20, KeyboardInterrupt(), 25, 99])

    def score(*_):
        if isinstance(value := next(scores), BaseException):
            raise value
        return {"segm": {"AP": value}}

    monkeypatch.setattr(Scorer, "__call__", score)
    changes = ["train.max_iter=9", "train.eval_period=1", "train.patience=2"]
    with pytest.raises(KeyboardInterrupt):
        train(short_config(scenes, tmp_path, overrides=changes))
    train(short_config(scenes, tmp_path, overrides=changes), resume=True)
    assert torch.load(tmp_path / "model_final.pth")["iteration"] == 3
    assert read_model(tmp_path)[1].scores["segm"]["AP"] == 30


def test_the_validation_loss_falls_and_changes_no_weight(scenes, tmp_path):
    for folder in ("true", "false"):
        changes = ["train.max_iter=12", "train.eval_period=2", f"train.validation_loss={folder}"]
        cfg = small_config("mask_rcnn_r50", overrides=changes)
        set_data(cfg, str(scenes))
        cfg.train.output_dir = str(tmp_path / folder)
        train(cfg)
    losses = logged(tmp_path / "true", "validation/total_loss")
    assert list(losses) == [1, 3, 5, 7, 9, 11]
    assert losses[11] < losses[1]
    assert_same_run(tmp_path / "true", tmp_path / "false")


def test_an_image_lost_in_a_run_ends_it_and_its_workers(scenes, tmp_path, monkeypatch):
    data, step = shutil.copytree(scenes, tmp_path / "data"), Trainer.run_step
    cfg = short_config(data, tmp_path / "run", overrides=["dataloader.train.num_workers=2"])
    monkeypatch.setattr(Trainer, "run_step", lambda x: (shutil.rmtree(data / "train"), step(x)))
    with pytest.raises(UserError, match="Cannot read the image") as refusal:
        train(cfg)
    assert message_for(refusal.value).startswith("Cannot read the image")
    assert not multiprocessing.active_children()


def test_a_run_resumes_from_its_own_config(scenes, tmp_path, capsys):
    train(short_config(scenes, tmp_path, ["gada", "glrdn"]))
    run_cli("train", tmp_path / "config.yaml", "--resume --out", tmp_path)
    printed = capsys.readouterr().err
    assert "Resuming after iteration 4" in printed
    assert "is now" not in printed


def test_two_runs_cannot_share_a_folder(scenes, tmp_path):
    cfg, stepped = (
        short_config(scenes, tmp_path, overrides=["train.max_iter=9999"]),
        PROCESSES.Event(),
    )
    process = PROCESSES.Process(target=train_in_own_group, args=(cfg, stepped))
    process.start()
    try:
        assert stepped.wait(60)
        with pytest.raises(UserError, match="Another process"):
            train(cfg, resume=True)
    finally:
        process.kill()
        process.join()


def test_a_run_folder_of_format_1_resumes_on_all_its_images(scenes, tmp_path, capsys):
    """That format held nothing out, and its config and checkpoints lack today's keys."""
    cfg = short_config(scenes / "train.json", tmp_path, overrides=["train.checkpointer.period=2"])
    for key in ("hold_out", "validation_loss", "patience"):
        del cfg.train[key]
    train(cfg)
    content = torch.load(tmp_path / "model_0000001.pth")
    del content["settings"], content["priorseg"]["threshold"], content["priorseg"]["held_out"]
    content["priorseg"]["format_version"], content["trainer"]["hooks"] = 1, {}
    torch.save(content, tmp_path / "model_0000001.pth")
    for config in (tmp_path / "config.yaml", "condinst_tiny"):
        (tmp_path / "last_checkpoint").write_text("model_0000001.pth")
        run_cli(
            "train",
            config,
            "train.max_iter=3 --resume --data",
            scenes / "train.json",
            "--out",
            tmp_path,
        )
        printed = capsys.readouterr().err
        assert "Training on 32 images" in printed
        assert "Resuming after iteration 2" in printed

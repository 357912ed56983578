"""Two processes on a CPU, through Gloo."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
import torch.distributed as dist
from detectron2.layers import NaiveSyncBatchNorm
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from helpers import FAMILIES, ROOT, build, example, family_config, logged, words
from torch.testing import assert_close

from priorseg.config import host, set_data
from priorseg.data import load_records
from priorseg.engine import train
from priorseg.engine.folder import last_checkpoint
from priorseg.inference import load
from priorseg.modeling import ResNet
from priorseg.modeling.layers import accelerate


def losses_on(name, images, second_objects):
    """With nothing left to chance or to a batch's statistics."""
    torch.manual_seed(0)
    cfg = family_config(name)
    if "roi_heads" in (model := host(cfg)):
        model.roi_heads.batch_size_per_image = 10**3
        model.proposal_generator.batch_size_per_image = 10**5
    elif "max_masks" in model:
        model.max_masks = 10**3
    model = build(cfg).train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eval()
    objects = [(6, 9, 90, 80), (50, 50, 80, 75), (10, 60, 40, 90)], second_objects
    batch = [example(x, (96, 128)) for x in objects]
    with EventStorage(start_iter=89_999), torch.no_grad():
        return model(batch[images])


def every_loss(images):
    return {
        (name, len(objects), term): loss
        for name in FAMILIES
        for objects in ([], [(20, 20, 70, 60)])
        for term, loss in losses_on(name, images, objects).items()
    }


def gcnet_features(images):
    torch.manual_seed(0)
    backbone = ResNet(depth=10, width=8, norm="naiveSyncBN", freeze_at=0, context_stages=["res3"])
    torch.nn.init.normal_(backbone.res3[0].conv2.activation.transform[-1].weight)
    return backbone(torch.randn(2, 3, 96, 96)[images])["res5"].detach()


def empty_on_rank_one(**source):
    records = load_records(**source)
    return [x | {"annotations": []} for x in records] if comm.get_rank() else records


def work(rank, scenes, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    comm._LOCAL_PROCESS_GROUP = dist.new_group()
    own = slice(rank, rank + 1)
    torch.save((every_loss(own), gcnet_features(own)), folder / f"{rank}.pth")
    for name in FAMILIES:
        cfg = family_config(name)
        set_data(cfg, str(scenes))
        cfg.dataloader.train.dataset._target_ = empty_on_rank_one
        cfg.train.update(
            output_dir=str(folder / name), max_iter=2, accumulation=2, validation_loss=True
        )
        train(cfg)
    norm = NaiveSyncBatchNorm(1)
    accelerate(norm)
    assert abs(norm((20 + torch.randn(2, 1, 64, 64)).bfloat16()).std() - 1) < 0.03


def test_two_ranks_match_one_in_every_family_and_finish_when_one_has_no_objects(scenes, tmp_path):
    torch.multiprocessing.spawn(work, (scenes, tmp_path), nprocs=2)
    (first, top), (second, bottom) = (torch.load(tmp_path / f"{rank}.pth") for rank in (0, 1))
    means = {key: (first[key] + second[key]) / 2 for key in first}
    assert_close(means, every_loss(slice(2)), rtol=1e-4, atol=1e-6)
    assert_close(torch.cat([top, bottom]), gcnet_features(slice(2)), rtol=1e-3, atol=1e-4)
    assert {x.parent.name for x in tmp_path.glob("*/model_best.pth")} == set(FAMILIES)


def start(*parts):
    return subprocess.Popen(
        [sys.executable, *words(*parts)], env=os.environ | {"OMP_NUM_THREADS": "1"}
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.slow
def test_every_launcher_runs_the_same_run(scenes, tmp_path):
    """Detectron2's flags begin it, two "machines" go on with it, and torchrun ends it."""
    run, tool = (
        tmp_path / "run",
        (
            ROOT / "tools/lazyconfig_train_net.py",
            "--config-file",
            ROOT / "configs/condinst_tiny.py",
        ),
    )
    changes = "train.device=cpu train.precision=float32 train.log_period=1 train.max_iter=40"
    data = " ".join(f"dataloader.{x}.dataset.names={scenes}" for x in ("train", "test"))
    settings = f"{changes} train.output_dir={run} {data}"

    def stop_after_progress(processes):
        done, deadline = len(logged(run, "lr")) if run.exists() else 0, time.monotonic() + 120
        while (
            not (run / "metrics.json").exists()
            or (run / "metrics.json").read_text().count('"lr"') <= done
        ):
            assert time.monotonic() < deadline and processes[0].poll() is None
            time.sleep(0.05)
        processes[-1].send_signal(signal.SIGTERM)
        assert [x.wait(60) for x in processes] == [128 + signal.SIGTERM] * len(processes)
        return torch.load(last_checkpoint(run))["iteration"]

    first = stop_after_progress([start(*tool, "--num-gpus 2 --dist-url auto", settings)])
    machines = f"--resume --num-machines 2 --dist-url tcp://127.0.0.1:{free_port()} --machine-rank"
    assert first < stop_after_progress([start(*tool, machines, x, settings) for x in "01"]) < 39
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-port {free_port()}"
    command = "-m priorseg train condinst_tiny --resume --data", scenes, "--out", run
    assert start(torchrun, *command, changes).wait(120) == 0

    model = load(run / "model_final.pth", "cpu", "float32")
    assert model.card.scores["bbox"]["AP"] > 0
    assert model.evaluate(scenes)["bbox"]["AP"] == pytest.approx(
        model.card.scores["bbox"]["AP"], abs=0.1
    )

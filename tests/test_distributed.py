"""Two processes on a CPU, through Gloo."""

import torch
import torch.distributed as dist
from detectron2.layers import NaiveSyncBatchNorm
from detectron2.utils import comm
from helpers import example, small_config, tiny_config, tiny_model
from torch.testing import assert_close

from priorseg.checkpoint import read_model
from priorseg.config import set_data
from priorseg.engine import train
from priorseg.inference import load
from priorseg.modeling import ResNet
from priorseg.modeling.layers import accelerate


def detection_losses(images):
    torch.manual_seed(0)
    model = tiny_model(
        ["sgfem"],
        ["model.backbone.bottom_up.norm=GN", "model.backbone.bottom_up.width=32"],
        masks=False,
    )
    batch = [example([(6, 9, 150, 120), (100, 100, 130, 125)], (160, 192)), example((), (160, 192))]
    return {name: x.detach() for name, x in model.train()(batch[images]).items()}


def join(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    comm._LOCAL_PROCESS_GROUP = dist.new_group()


def work(rank, scenes, folder):
    join(rank, folder)
    losses = detection_losses(slice(rank, rank + 1))
    cfg = tiny_config(
        ["gada", "sgfem", "glrdn", "sodet"],
        [
            "train.max_iter=30",
            "train.accumulation=2",
            "train.precision=float32",
            "dataloader.train.total_batch_size=4",
        ],
    )
    set_data(cfg, str(scenes))
    cfg.train.output_dir = str(folder / "run")
    torch.save((losses, train(cfg)), folder / f"{rank}.pth")


def families(rank, scenes, folder):
    join(rank, folder)
    priors = {"gcnet_r50": ["glrdn"], "cascade_mask_rcnn_r50": [], "yolox_s": ["sgfem"]}
    for name in priors:
        cfg = small_config(name, priors[name], ["train.max_iter=3"])
        set_data(cfg, str(scenes))
        cfg.train.output_dir = str(folder / name)
        train(cfg)
    norm = NaiveSyncBatchNorm(1)
    accelerate(norm)
    assert abs(norm((20 + torch.randn(2, 1, 64, 64)).bfloat16()).std() - 1) < 0.03
    torch.save(gcnet_features(slice(rank, rank + 1)), folder / f"{rank}.pth")


def gcnet_features(images):
    torch.manual_seed(0)
    backbone = ResNet(depth=10, width=8, norm="naiveSyncBN", freeze_at=0, context_stages=["res3"])
    torch.nn.init.normal_(backbone.res3[0].conv2.activation.transform[-1].weight)
    return backbone(torch.randn(2, 3, 96, 96)[images])["res5"].detach()


def test_every_family_trains_on_two_ranks_and_gcnets_norm_is_that_of_one(scenes, tmp_path):
    torch.multiprocessing.spawn(families, (scenes, tmp_path), nprocs=2)
    shared = torch.cat([torch.load(tmp_path / f"{rank}.pth") for rank in (0, 1)])
    assert_close(shared, gcnet_features(slice(2)), rtol=1e-3, atol=1e-4)
    assert len(list(tmp_path.glob("*/model_best.pth"))) == 3


def test_two_ranks_match_one_and_train_both_steps(scenes, tmp_path):
    torch.multiprocessing.spawn(work, (scenes, tmp_path), nprocs=2)
    (first, scores), (second, _) = (torch.load(tmp_path / f"{rank}.pth") for rank in (0, 1))
    assert_close(
        {name: (first[name] + second[name]) / 2 for name in first}, detection_losses(slice(2))
    )

    alone = load(tmp_path / "run/model_final.pth", "cpu", "float32").evaluate(scenes)
    assert scores["bbox"]["AP"] > 0
    assert abs(scores["bbox"]["AP"] - alone["bbox"]["AP"]) < 0.1
    assert read_model(tmp_path / "run")[1].scores
